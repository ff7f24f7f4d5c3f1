"""Tags with saved models as a user with only torch and transformers would. Reads and writes JSON."""

import json
import os
import sys

assert os.environ.get("HF_ENDPOINT", "").startswith("http://127.0.0.1:"), "This pushes, so it needs the `hub` fixture."

# To `import` and to `find_spec`, a None here is a package that is not installed.
sys.modules |= dict.fromkeys(
    [
        "hf_ner",
        "accelerate",
        "chardet",
        "datasets",
        "evaluate",
        "kernels",
        "numba",
        "onnx",
        "pandas",
        "peft",
        "pyarrow",
        "scipy",
        "seqeval",
        "sklearn",
        "torchcrf",
        "wrapt",
    ]
)

from transformers import AutoModelForTokenClassification, logging, pipeline  # noqa: E402

logging.set_verbosity_error()
request = json.load(sys.stdin)
texts, answer = request["texts"], {}
for name in request["models"]:
    model = AutoModelForTokenClassification.from_pretrained(name, trust_remote_code=True)
    answer[name] = [pipeline("ner", model=name, trust_remote_code=True)(texts), model.predict(texts)]

answer["task"] = pipeline("token-classification", model=name, trust_remote_code=True)(texts)
try:
    answer["untrusted"] = pipeline("ner", model=name, trust_remote_code=False)(texts)
except ValueError as error:
    answer["untrusted"] = str(error)
model.save_pretrained(request["save_to"])
# Given an object, transformers builds its stock pipeline, which takes the argmax of the logits.
model = AutoModelForTokenClassification.from_pretrained("me/crf", trust_remote_code=True)
stock = pipeline("ner", model=model, tokenizer=model.tokenizer, aggregation_strategy="first")
answer["object"] = [(entity["word"], entity["entity_group"]) for entity in stock("we met in oslo")]
model.push_to_hub("me/again")
exec(request["snippet"])
print(json.dumps(answer))
