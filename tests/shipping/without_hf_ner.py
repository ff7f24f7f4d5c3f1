"""Tags with saved models as a user with only torch and transformers would. Reads and writes JSON."""

import json
import sys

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

from transformers import AutoModelForTokenClassification, pipeline  # noqa: E402

request = json.load(sys.stdin)
texts, answer = request["texts"], {}
for name in request["models"]:
    model = AutoModelForTokenClassification.from_pretrained(name, trust_remote_code=True)
    answer[name] = [pipeline("ner", model=name, trust_remote_code=True)(texts), model.predict(texts)]

answer["task"] = pipeline("token-classification", model=name, trust_remote_code=True)(texts)
for route, options in {
    "object": {"model": model, "tokenizer": model.tokenizer},
    "untrusted": {"model": name, "trust_remote_code": False},
}.items():
    try:
        answer[route] = pipeline("ner", **options)(texts)
    except ValueError as error:
        answer[route] = str(error)
model.save_pretrained(request["save_to"])
exec(request["snippet"])
print(json.dumps(answer))
