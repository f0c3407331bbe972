"""Result writers, model files and checkpoints. Each is written aside, then renamed."""
