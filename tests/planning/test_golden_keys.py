"""Keys are stored in users' registries, so a change to one of these values rebuilds and republishes images.

A new feature adds a case. It changes none of the others.
"""

import hashlib

import pytest

from tests.support import Link

APP = 'arches = ["x86_64"]\n[targets.app]\ndockerfile = "Dockerfile"\n'
FILES = {"Dockerfile": "FROM a\nARG A\nCOPY src /src\nRUN true\n", "src/a": "a\n", "src/deep/b.md": "b\n"}
LOCK = f'version = 1\n[images."a:latest"]\n"linux/amd64" = "sha256:{"1" * 64}"\n'
INSTRUCTIONS = """# syntax=docker/dockerfile:1
ARG BASE=a
FROM --platform=$BUILDPLATFORM $BASE AS build
ENV A b
COPY --chmod=755 --exclude=*.md --parents src/* /
RUN --mount=source=src,target=/src <<END
true
END
FROM scratch
COPY --from=build /a /a
CMD ["/a"]
"""
CHECKS = """
allow-foreign = ["/opt"]
checks = [{ run = ["a"], expect = "é", timeout = "1s" }, { structure-test = "t.yaml" }]
"""
PARENT = 'contexts.a = "target:parent"\n[targets.parent]\ndockerfile = "src/Dockerfile"'

CASES = {
    "plain": ("", {}),
    "instructions": ("", {"Dockerfile": INSTRUCTIONS}),
    "unreadable": ("", {"Dockerfile": "FROM a\nCOPPY", ".dockerignore": ".git"}),
    "link": ("", {"src/link": Link("a")}),
    "argument": ('args.A = "é"', {}),
    "credential": ('args.A = { env = "A", secret = true }', {}),
    "settings": ('network = "host"\nssh = ["default"]\nsecrets.a.env = "B"\n[apt]\nretries = 1', {}),
    "checks": (CHECKS, {"t.yaml": "schemaVersion: 2.0.0\nfileExistenceTests: [{name: a, path: /a}]\n"}),
    "parent": (PARENT, {"src/Dockerfile": "FROM scratch\n"}),
    "named-context": ('contexts.a = "src"', {}),
    "paths": ('paths = ["*.md"]', {}),
    "lock": ("", {"imgcheck.lock": LOCK}),
    "prepare": ('prepare = { run = "sh make.sh", outputs = ["src/out"] }', {"make.sh": "true\n"}),
    "policy": ("", {"Dockerfile.rego": "import data.rules\n", "rules.rego": ""}),
    "attributes": ("", {".gitattributes": "a text=auto eol=crlf ident\n*.md filter=lfs\n"}),
    "onbuild": ("onbuild = true", {".dockerignore": ".git"}),
    "git": ("", {"Dockerfile": "FROM a\nCOPY .git /git\n"}),
    "submodule": ('paths = ["*.c"]', {".dockerignore": "**/[a-c]?.o\n!src/lib/x*"}),
}
KEYS = {}


@pytest.mark.parametrize("name", CASES)
def test_a_key_is_what_it_was(repo, imgcheck, monkeypatch, name):
    settings, files = CASES[name]
    for role in ("AUTHOR", "COMMITTER"):
        monkeypatch.setenv(f"GIT_{role}_DATE", "2025-01-31T12:00:00Z")
    repo.commit(FILES | files | {"imgcheck.toml": APP + settings})
    repo.git("tag", "v1")
    if name == "submodule":
        repo.git("update-index", "--add", "--cacheinfo", f"160000,{'1' * 40},src/lib")
        repo.git("commit", "--message=Add a submodule")
    assert imgcheck.keys("--head=HEAD")["app-x86_64-default"][:32] == KEYS[name]


def test_a_key_is_the_hash_of_the_documented_encoding(repo, imgcheck):
    repo.commit({"imgcheck.toml": APP, "Dockerfile": "FROM a\nCOPY src /\n", "src/a": "a\n"})
    taken = repo.git("rev-parse", "HEAD:src")
    tree = b"40000 src\0" + bytes.fromhex(taken)
    tree_id = hashlib.sha1(b"tree %d\0%s" % (len(tree), tree)).hexdigest()
    image = (
        rf'{{"files":{{"[\"source\",null,\"src\",true,false,[]]":"{tree_id}"}},"parents":{{}},'
        r'"settings":{"arch":"\"x86_64\""},"steps":["FROM a","COPY [\"src\", \"/\"]"],"version":2}'
    )
    whole = (
        f'{{"files":{{}},"image":"{hashlib.sha256(image.encode()).hexdigest()}","settings":{{}},"version":2}}'
    )
    assert imgcheck.keys() == {"app-x86_64-default": hashlib.sha256(whole.encode()).hexdigest()}
