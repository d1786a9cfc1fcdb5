"""Files as other people and programs save them."""

from pathlib import Path

import pytest

from recall_pipeline.rows.reader import read_corpus
from recall_pipeline.study.layout import Layout


def saved(folder: Path, name: str, text: str) -> Path:
    (folder / name).write_text(text, "utf-8")
    return folder / name


@pytest.mark.parametrize("count", [2, 10_000])
def test_a_code_fence_is_no_prompt_of_a_corpus(tmp_path: Path, count: int) -> None:
    prompts = [f"Prompt {number}" for number in range(count)]
    path = saved(tmp_path, "corpus.csv", "\n".join(["```csv", "prompt", *prompts, "```\n"]))
    assert read_corpus(path, Layout())["prompt"].tolist() == prompts
