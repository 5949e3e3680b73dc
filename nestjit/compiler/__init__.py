"""The driver: `CompileOptions` to `Artifact` to `Executable`, and the `Dispatcher` that selects among executables."""
