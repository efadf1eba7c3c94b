// Streams, events and graphs. Work is done when it is enqueued, unless it is being captured.
#include <optional>

#include "driver.h"

using namespace emulator;

namespace {

struct Graph {
  Gpu* gpu;
  std::vector<std::function<void()>> nodes;
};

struct Capture {
  Graph graph;
  CUstreamCaptureMode mode;
  uintptr_t identity = new_handle();
  bool is_invalidated = false;
};

struct Stream {
  Gpu* gpu;
  bool is_blocking;  // It is ordered with the legacy stream.
  std::optional<Capture> capture;
};

struct Event {
  Gpu* gpu;
  uintptr_t capture = 0;  // The identity of the capture whose inner order it marks.
};

Table<CUstream, Stream> streams;
Table<CUevent, Event> events;
Table<CUgraph, Graph> graphs;
Table<CUgraphExec, Graph> executables;

bool is_legacy(CUstream stream) { return !stream || stream == CU_STREAM_LEGACY; }
bool is_default(CUstream stream) { return is_legacy(stream) || stream == CU_STREAM_PER_THREAD; }

[[noreturn]] void invalidate(Capture& capture, CUresult code, const char* message) {
  capture.is_invalidated = true;
  throw Error{code, message};
}

// The capture that work for this stream goes to, or null.
Capture* capture_of(CUstream handle) {
  Gpu* gpu = &gpu_of(handle);
  if (is_legacy(handle))
    for (auto& [_, other] : streams.objects)
      if (other.gpu == gpu && other.is_blocking && other.capture)
        invalidate(*other.capture, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT,
                   "the legacy stream is used while a blocking stream is captured");
  if (is_default(handle) || !streams[handle].capture) return nullptr;
  Capture& capture = *streams[handle].capture;
  require(!capture.is_invalidated, CUDA_ERROR_STREAM_CAPTURE_INVALIDATED, "the capture has failed");
  return &capture;
}

[[noreturn]] void refuse(Capture& capture) {
  invalidate(capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "not allowed during a capture");
}

}  // namespace

namespace emulator {

Gpu& gpu_of(CUstream stream) { return is_default(stream) ? current_gpu() : *streams[stream].gpu; }

void enqueue(CUstream stream, std::function<void()> work) {
  Capture* capture = capture_of(stream);
  capture ? capture->graph.nodes.push_back(std::move(work)) : work();
}

void refuse_capture(CUstream stream) {
  if (Capture* capture = capture_of(stream)) refuse(*capture);
}

void refuse_strict_capture() {
  for (auto& [_, stream] : streams.objects)
    if (stream.capture && stream.capture->mode != CU_STREAM_CAPTURE_MODE_RELAXED)
      refuse(*stream.capture);
}

}  // namespace emulator

CUresult cuCtxSynchronize() {
  return call(__func__, [&] {
    Gpu* gpu = &current_gpu();
    for (auto& [_, stream] : streams.objects)
      if (stream.gpu == gpu && stream.capture) refuse(*stream.capture);
  });
}

CUresult cuStreamCreate(CUstream* stream, unsigned flags) {
  return call(__func__, [&] {
    require_valid(flags <= CU_STREAM_NON_BLOCKING, "unknown flags");
    output(stream) = streams.add({&current_gpu(), flags != CU_STREAM_NON_BLOCKING});
  });
}

CUresult cuStreamDestroy_v2(CUstream stream) {
  return call(__func__, [&] { streams.remove(stream); });
}

CUresult cuStreamSynchronize(CUstream stream) {
  return call(__func__, [&] { refuse_capture(stream); });
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned flags) {
  return call(__func__, [&] {
    Capture* capture = capture_of(stream);
    uintptr_t origin = events[event].capture;
    if (capture && flags == CU_EVENT_WAIT_EXTERNAL) return;
    require_valid(flags == CU_EVENT_WAIT_DEFAULT, "unknown flags");
    if (capture && origin != capture->identity)
      invalidate(*capture, CUDA_ERROR_STREAM_CAPTURE_ISOLATION, "the event is outside the capture");
    require(capture || !origin, CUDA_ERROR_NOT_SUPPORTED, "the emulator captures only one stream");
  });
}

CUresult cuStreamBeginCapture_v2(CUstream handle, CUstreamCaptureMode mode) {
  return call(__func__, [&] {
    require(!is_default(handle), CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "this is a default stream");
    require_valid(unsigned(mode) <= CU_STREAM_CAPTURE_MODE_RELAXED, "an unknown mode");
    Stream& stream = streams[handle];
    require(!stream.capture, CUDA_ERROR_ILLEGAL_STATE, "the stream is being captured already");
    stream.capture = Capture{{stream.gpu}, mode};
  });
}

CUresult cuStreamEndCapture(CUstream handle, CUgraph* graph) {
  return call(__func__, [&] {
    output(graph) = nullptr;
    require(!is_default(handle) && streams[handle].capture, CUDA_ERROR_ILLEGAL_STATE,
            "the stream is not being captured");
    Capture capture = std::move(*streams[handle].capture);
    streams[handle].capture.reset();
    require(!capture.is_invalidated, CUDA_ERROR_STREAM_CAPTURE_INVALIDATED, "the capture failed");
    *graph = graphs.add(std::move(capture.graph));
  });
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec* executable, CUgraph graph,
                                     unsigned long long flags) {
  return call(__func__, [&] {
    require_valid(flags == 0, "the emulator knows no flags");
    require(graphs[graph].gpu == &current_gpu(), CUDA_ERROR_INVALID_CONTEXT,
            "the graph is of another context");
    output(executable) = executables.add(graphs[graph]);
  });
}

CUresult cuGraphLaunch(CUgraphExec executable, CUstream stream) {
  return call(__func__, [&] {
    refuse_capture(stream);
    Graph& graph = executables[executable];
    require_valid(graph.gpu == &gpu_of(stream), "the graph is of another context");
    for (auto& node : graph.nodes) node();
  });
}

CUresult cuGraphDestroy(CUgraph graph) {
  return call(__func__, [&] { graphs.remove(graph); });
}

CUresult cuGraphExecDestroy(CUgraphExec executable) {
  return call(__func__, [&] { executables.remove(executable); });
}

CUresult cuEventCreate(CUevent* event, unsigned flags) {
  return call(__func__, [&] {
    require_valid(flags < CU_EVENT_INTERPROCESS, "unknown flags");
    output(event) = events.add({&current_gpu()});
  });
}

CUresult cuEventRecordWithFlags(CUevent event, CUstream stream, unsigned flags) {
  return call(__func__, [&] {
    require_valid(flags <= CU_EVENT_RECORD_EXTERNAL, "unknown flags");
    require(events[event].gpu == &gpu_of(stream), CUDA_ERROR_INVALID_HANDLE,
            "the event and the stream are of different contexts");
    Capture* capture = capture_of(stream);
    if (flags == CU_EVENT_RECORD_EXTERNAL) {
      require(capture, CUDA_ERROR_ILLEGAL_STATE, "an external record needs a capture");
      enqueue(stream, [=] { events[event].capture = 0; });
    } else {
      events[event].capture = capture ? capture->identity : 0;
    }
  });
}

CUresult cuEventSynchronize(CUevent event) {
  return call(__func__, [&] {
    require(!events[event].capture, CUDA_ERROR_CAPTURED_EVENT, "the event was captured");
  });
}

CUresult cuEventDestroy_v2(CUevent event) {
  return call(__func__, [&] { events.remove(event); });
}
