"""One reader per format. Each has `read(file, options, report)`, which yields examples as the file has them."""
