"""One module for each label format. Each yields `(image path, labels)` pairs."""
