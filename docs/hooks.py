"""What `make docs` adds to these pages: the README, the changelog, every key, and linked code."""

import ast
import io
import os
import re
import tokenize
from pathlib import Path

import griffe
from mkdocs.structure.files import File, InclusionLevel

from hyperjax.config import default_config, flatten

ROOT = Path(__file__).parent.parent
PAGES = {"README.md": "index.md", "CHANGELOG.md": "changelog.md"}
LINK = re.compile(r'(?<=\]\()(?!https?:|#)[^)#\s]+|(?<=src=")docs/[^"]+')


def on_files(files, config):
    """Links that leave docs/ work in a checkout. For the site, their targets become pages too."""
    linked = set()

    def relinked(text, source, page):
        def place(match):
            target = Path(os.path.relpath((ROOT / source).parent / match[0], ROOT))
            if target.parts[0] == "docs":
                uri = target.relative_to("docs")
            elif not (uri := PAGES.get(str(target))):
                linked.add(target)
                uri = f"source/{target}.md"
            return os.path.relpath(uri, Path(page).parent)

        return LINK.sub(place, text)

    for file in files.documentation_pages():
        file.content_string = relinked(file.content_string, f"docs/{file.src_uri}", file.src_uri)
    for source, page in PAGES.items():
        text = relinked((ROOT / source).read_text(), source, page)
        files.append(File.generated(config, page, content=text))
    files.append(File.generated(config, "reference/config.md", content=config_page()))
    for target in linked:
        options = {"content": listing(target), "inclusion": InclusionLevel.NOT_IN_NAV}
        files.append(File.generated(config, f"source/{target}.md", **options))
    return files


def listing(target):
    path = ROOT / target
    parts = [f"# {target}"]
    for file in sorted(path.glob("*.py")) if path.is_dir() else [path]:
        language = "python" if file.suffix == ".py" else "text"
        parts.append(f'````{language} title="{file.name}"\n{file.read_text()}````')
    return "\n\n".join(parts)


def config_page():
    """A row for each key, whose meaning is the comment above or beside it in `default_config`."""
    source = (ROOT / "hyperjax/config.py").read_text()
    tokens = tokenize.generate_tokens(io.StringIO(source).readline)
    comments = {t.start[0]: t.string.lstrip("# ") for t in tokens if t.type == tokenize.COMMENT}
    body = next(
        n for n in ast.parse(source).body if getattr(n, "name", "") == "default_config"
    ).body
    meanings, above = {}, body[0].end_lineno
    for statement in body[1:-1]:
        name = ast.unparse(statement.targets[-1]).removeprefix("config.")
        lines = range(above + 1, statement.end_lineno + 1)
        comment = " ".join(comments[line] for line in lines if line in comments)
        meanings[re.sub(r"^groups\.", "train.groups.", name)] = comment
        above = statement.end_lineno
    defaults = flatten(default_config())
    rows = ["# Every setting\n\nSet any of these with `--config.KEY=VALUE`.\n"]
    rows += ["| Key | Default | Meaning |", "|---|---|---|"]
    for key, meaning in meanings.items():
        inner = {k: v for k, v in defaults.items() if k.rpartition(".")[0] == key}
        if key.startswith("train.groups."):
            for name, value in inner.items():
                text = f"`train.{name.rpartition('.')[2]}` for one group; None: the wider one's"
                rows.append(f"| `{name}` | `{value!r}` | {text}. The group is {meaning} |")
        elif key in defaults or key.endswith("_args"):
            if not meaning:
                raise ValueError(f"the key {key} needs a comment in hyperjax/config.py")
            text = meaning.replace("|", r"\|")
            rows.append(f"| `{key}` | `{defaults.get(key, {})!r}` | {text} |")
    return "\n".join(rows)


class DoctestsAsCode(griffe.Extension):
    """Markdown would take a docstring's `>>>` for a quotation."""

    def on_instance(self, *, obj, **_):
        if obj.docstring:
            examples = re.compile(r"^>>> .*?(?=\n\n|\Z)", re.MULTILINE | re.DOTALL)
            obj.docstring.value = examples.sub("```pycon\n\\g<0>\n```", obj.docstring.value)
