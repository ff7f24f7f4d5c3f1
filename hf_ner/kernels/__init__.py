"""What installed hf-ner adds to `modeling` for speed: back ends of the chain, CPU layers and threads."""
