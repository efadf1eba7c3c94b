"""Loop IR to LLVM IR to object files."""
