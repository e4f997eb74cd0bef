"""Core ML's programs: saved in an .mlpackage, or in coremltools' memory."""
