"""Running the runtime's learner on tensors that have shapes and no contents, and counting what a GPU would do."""
