"""Runs the labelling loop against a real Label Studio, through its SDK and in a browser.

Label Studio needs an environment of its own. With `hf-ner`, its extra `serve`, and Chromium on PATH:

    python -m venv studio && studio/bin/pip install label-studio playwright
    studio/bin/python scripts/check_label_studio.py

Both servers listen on 127.0.0.1 alone, and Label Studio's analytics, error reports and version check are off.
"""

import json
import os
import secrets
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import chdir, contextmanager, suppress
from ipaddress import IPv4Network
from pathlib import Path
from typing import Any

import httpx
from label_studio_sdk import LabelStudio
from playwright.sync_api import Page, Route, sync_playwright

USER, PASSWORD, TOKEN = "check@example.com", secrets.token_hex(), secrets.token_hex(20)
ELSEWHERE = [*IPv4Network("0.0.0.0/0").address_exclude(IPv4Network("127.0.0.1")), "::/0"]
SETTINGS = {
    "COLLECT_ANALYTICS": "false",
    "SENTRY_DSN": "",
    "FRONTEND_SENTRY_DSN": "",
    "LATEST_VERSION_CHECK": "false",
    # By default it refuses to call this machine, where `hf-ner serve` runs. Here it may call nothing else.
    "USE_DEFAULT_BANNED_SUBNETS": "false",
    "USER_ADDITIONAL_BANNED_SUBNETS": ",".join(map(str, ELSEWHERE)),
    "ML_TIMEOUT_HEALTH": "60",
    "ML_TIMEOUT_SETUP": "60",
    "BASE_DATA_DIR": "studio",
    "USERNAME": USER,
    "PASSWORD": PASSWORD,
    "USER_TOKEN": TOKEN,
}
# An emoji is two UTF-16 units, and a CRLF two characters. A rule suggests Oslo, and the browser marks Zork.
AWKWARD = "🙂🙂 Hello\r\nfrom Oslo 👩‍🔬\r\n\r\nand Zork today"
SECONDS_TO_WAIT = 900

Record = dict[str, Any]
Labels = dict[str, set[tuple[int, int, str]]]  # the entities of each text


def hf_ner(command: str) -> list[Record]:
    """Runs a command, and returns the JSONL that it prints."""
    print(f"$ hf-ner {command}", flush=True)
    output = subprocess.run(["hf-ner", *command.split()], stdout=subprocess.PIPE, check=True).stdout
    return [json.loads(line) for line in output.splitlines() if line.startswith(b"{")]


def check(claim: str, found: object, expected: object) -> None:
    if found != expected:
        sys.exit(f"FAILED: {claim}\n  found    {found}\n  expected {expected}")
    print(f"ok: {claim}", flush=True)


def labels_of(records: list[Record]) -> Labels:
    return {each["text"]: {(e["start"], e["end"], e["label"]) for e in each["entities"]} for each in records}


def spans_of(result: list[Record]) -> set[tuple[int, int, str]]:
    return {(value["start"], value["end"], *value["labels"]) for value in (region["value"] for region in result)}


@contextmanager
def server(*command: str | Path, **environment: str) -> Iterator[str]:
    """Gives the address of a server that takes `--port` and answers at /health."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    url, deadline = f"http://127.0.0.1:{port}", time.monotonic() + SECONDS_TO_WAIT
    log = Path(f"{port}.log")
    with log.open("w") as file:
        process = subprocess.Popen([*command, f"--port={port}"], stdout=file, stderr=file, env=os.environ | environment)
    try:
        while process.poll() is None and time.monotonic() < deadline:
            with suppress(httpx.TransportError):
                httpx.get(f"{url}/health", timeout=SECONDS_TO_WAIT)
                break
            time.sleep(1)
        else:
            sys.exit(f"{command[0]} did not start:\n{log.read_text()}")
        yield url
    finally:
        process.terminate()
        process.wait()


def import_tasks(studio: LabelStudio, project: int, name: str) -> list[Any]:
    """Returns the new tasks, as Label Studio holds them."""
    sent = json.loads(Path(name).read_bytes())
    ids = studio.projects.import_tasks(project, request=sent, return_task_ids=True).task_ids
    tasks = [studio.tasks.get(str(number)) for number in ids]
    check(
        f"the tasks of {name} are still to do, with their suggestions and scores",
        [(task.is_labeled, [(each.result, each.score) for each in task.predictions]) for task in tasks],
        [(False, [(each["result"], each.get("score")) for each in task["predictions"]]) for task in sent],
    )
    return tasks


def annotate(studio: LabelStudio, url: str, tasks: list[Any]) -> tuple[Labels, Labels]:
    """Does to each task one of the things that annotators do. Returns the last submissions, and the ground truths."""
    accepted, corrected, emptied, twice, judged, skipped, draft, _untouched, *_ = tasks
    latest: Labels = {}
    truths: Labels = {}

    def submit(task: Any, label: str | None = None, **marks: bool) -> None:
        (suggestion,) = task.predictions
        value = {"start": 0, "end": task.data["text"].index(" "), "labels": [label]}
        region = {"from_name": "label", "to_name": "text", "type": "labels", "value": value}
        result = suggestion.result if label is None else [region] if label else []
        studio.annotations.create(task.id, result=result, parent_prediction=suggestion.id, lead_time=4.0, **marks)
        if "was_cancelled" not in marks:
            (truths if "ground_truth" in marks else latest)[task.data["text"]] = spans_of(result)

    submit(accepted)
    submit(corrected, "PRODUCT")
    submit(emptied, "")
    submit(twice, "PER")
    submit(twice, "ORG")
    submit(judged, "LOC", ground_truth=True)
    submit(judged, "PER")
    submit(skipped, was_cancelled=True)
    unfinished = {"result": draft.predictions[0].result, "lead_time": 4.0}
    headers = {"Authorization": f"Token {TOKEN}"}
    httpx.post(f"{url}/api/tasks/{draft.id}/drafts", json=unfinished, headers=headers, timeout=60).raise_for_status()
    return latest, truths


@contextmanager
def browser(url: str) -> Iterator[Page]:
    """A page that is logged in, and that asks nothing of any other host."""

    def only_local(route: Route) -> None:
        # For its tips, Label Studio would itself ask GitHub.
        is_local = route.request.url.startswith(f"{url}/") and "heidi-tips" not in route.request.url
        route.continue_() if is_local else route.abort()

    with sync_playwright() as playwright:
        flags = ["--disable-gpu", "--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
        page = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags).new_page()
        page.set_default_timeout(1000 * SECONDS_TO_WAIT / 3)
        page.route("**/*", only_local)
        page.goto(f"{url}/user/login/")
        form = {"email": USER, "password": PASSWORD}
        form["csrfmiddlewaretoken"] = page.locator("[name=csrfmiddlewaretoken]").first.input_value()
        page.request.post(f"{url}/user/login/", form=form, max_redirects=0)
        yield page


def annotate_in_browser(url: str, project: int, task: Any) -> Labels:
    with browser(url) as page:
        page.goto(f"{url}/projects/{project}/data?task={task.id}")
        marked = page.locator(".htx-highlight")
        marked.first.wait_for()
        check("after emoji and CRLF, the editor marks the suggested word", marked.all_text_contents(), ["Oslo"])
        page.locator(".lsf-label", has_text="ORG").click()
        left, right, middle = page.evaluate(
            """() => {
                const text = document.querySelector(".lsf-htx-richtext");
                const nodes = document.createTreeWalker(text, NodeFilter.SHOW_TEXT);
                while (nodes.nextNode() && !nodes.currentNode.data.includes("Zork"));
                const range = document.createRange(), start = nodes.currentNode.data.indexOf("Zork");
                range.setStart(nodes.currentNode, start);
                range.setEnd(nodes.currentNode, start + 4);
                const box = range.getBoundingClientRect();
                return [box.left + 1, box.right - 1, box.top + box.height / 2];
            }"""
        )
        page.mouse.move(left, middle)
        page.mouse.down()
        page.mouse.move(right, middle, steps=2)
        page.mouse.up()
        marked.nth(1).wait_for()
        with page.expect_response(lambda reply: reply.request.method == "POST" and "/annotations" in reply.url):
            page.get_by_role("button", name="Submit").first.click()
    names = {"Oslo": "LOC", "Zork": "ORG"}
    return {AWKWARD: {(AWKWARD.index(name), AWKWARD.index(name) + 4, label) for name, label in names.items()}}


def export(studio: LabelStudio, project: int, kind: str, name: str) -> Labels:
    """What hf-ner reads from an export of all the tasks."""
    Path(name).write_bytes(studio.projects.exports.as_binary(project, export_type=kind))
    return labels_of(hf_ner(f"convert {name}"))


def check_loop(studio: LabelStudio, url: str) -> int:
    """Returns the project."""
    hf_ner("sample data")
    hf_ner("train --model template-crf --train data/validation.jsonl --output_dir first")
    hf_ner("predict first data/train.jsonl --least_confident 9 --to label-studio -o batch.json")
    project = studio.projects.create(title="hf-ner", label_config=Path("batch.label_config.xml").read_text()).id
    studio.views.create(project=project, data={"title": "Tasks"})  # Or the first page spends its time making one.
    tasks = import_tasks(studio, project, "batch.json")
    latest, truths = annotate(studio, url, tasks)

    Path("awkward.jsonl").write_text(json.dumps({"text": AWKWARD}))
    Path("places.txt").write_text("Oslo\n")
    hf_ner("predict first awkward.jsonl --min_score 1 --dictionary LOC=places.txt --to label-studio -o awkward.json")
    latest |= annotate_in_browser(url, project, *import_tasks(studio, project, "awkward.json"))

    copied = {"all": False, "included": [tasks[-1].id]}
    studio.actions.create(id="predictions_to_annotations", project=project, selected_items=copied)
    check("a prediction can become an annotation unseen", studio.tasks.get(str(tasks[-1].id)).is_labeled, True)
    for kind, name in {"JSON": "export.json", "JSON_MIN": "short.json", "CSV": "export.csv"}.items():
        expected = latest | truths if kind == "JSON" else latest  # The others do not mark the ground truth.
        check(f"{kind} gives what was submitted, and no more", export(studio, project, kind, name), expected)

    hf_ner("train --model template-crf --train data/validation.jsonl --train export.json --output_dir second")
    learned = labels_of(hf_ner("predict second awkward.jsonl"))[AWKWARD]
    check("the next model has learned the correction", learned, latest[AWKWARD])
    hf_ner("predict second data/train.jsonl --word_budget 150 --labelled export.json --to label-studio -o next.json")
    texts = [task.data["text"] for task in tasks + import_tasks(studio, project, "next.json")]
    check("no text goes out twice", len(set(texts)), len(texts))
    return project


def check_backend(studio: LabelStudio, project: int) -> None:
    config = studio.projects.get(project).label_config
    project = studio.projects.create(title="hf-ner serve", label_config=config).id
    expected = labels_of(hf_ner("predict second awkward.jsonl") + hf_ner("predict second data/test.jsonl")[:5])
    studio.projects.import_tasks(project, request=[{"text": text} for text in expected])
    with server("hf-ner", "serve", "second") as url:
        check("Label Studio connects to `hf-ner serve`", studio.ml.create(project=project, url=url).state, "CO")
        studio.actions.create(id="retrieve_tasks_predictions", project=project, selected_items={"all": True})
        tasks = studio.tasks.list(project=project, fields="all")
        found = {task.data["text"]: spans_of(task.predictions[0].result) for task in tasks}
    check("its predictions are those of `hf-ner predict`", found, expected)


def main() -> None:
    start = [Path(sys.executable).absolute().with_name("label-studio"), "start", "--no-browser"]
    start += ["--internal-host", "127.0.0.1", "--enable-legacy-api-token"]
    settings = {f"LABEL_STUDIO_{name}": value for name, value in SETTINGS.items()}
    with tempfile.TemporaryDirectory() as folder, chdir(folder), server(*start, **settings) as url:
        studio = LabelStudio(base_url=url, api_key=TOKEN, timeout=SECONDS_TO_WAIT)
        print("Label Studio", studio.versions.get().release)
        check_backend(studio, check_loop(studio, url))


if __name__ == "__main__":
    main()
