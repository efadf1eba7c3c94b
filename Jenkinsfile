pipeline {
    agent {
        dockerfile {
            filename 'docker/Dockerfile.cpu'
        }
    }
    environment {
        // Jenkins runs the container as a user that has no home there.
        HOME = "${env.WORKSPACE_TMP}"
    }
    options {
        timeout(time: 1, unit: 'HOURS')
    }
    stages {
        stage('Test') {
            steps {
                sh '.ci/run'
            }
        }
    }
}
