"""Makes Node.js packages that need no registry, and loads a handler from its zips."""

import io
import json
import os
import stat
import subprocess
import tarfile
import zipfile

from tests.build.support import function

LOAD = "import(process.argv[1]).then(m => console.log(JSON.stringify((m.default ?? m).handle())))"


def node_function(name="Fn", metadata=None, **properties):
    body = function(name, **{"Runtime": "nodejs22.x"} | properties)
    return body + (f"  Metadata: {metadata}\n" if metadata else "")


def manifest(name="app", version="1.0.0", **settings):
    return json.dumps({"name": name, "version": version, **settings})


def exports(expression):
    return f"exports.handle = () => {expression};\n"


def tarball(name, version="1.0.0", files=None, **settings):
    """A package in vendor/, which exports its name and version unless `files` says otherwise."""
    content = {
        "package.json": manifest(name, version, **settings),
        "index.js": f"module.exports = '{name} {version}';\n",
        **(files or {}),
    }
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
        for path, text in content.items():
            data = text if isinstance(text, bytes) else text.encode()
            info = tarfile.TarInfo(f"package/{path}")
            info.size = len(data)
            archive.addfile(info, io.BytesIO(data))
    return {f"vendor/{name}-{version}.tgz": buffer.getvalue()}


def vendored(*names, up=3):
    return {name: f"file:{'../' * up}vendor/{name}-1.0.0.tgz" for name in names}


def run(folder, *command, **variables):
    done = subprocess.run(
        command, cwd=folder, env=os.environ | variables, capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def unzip(content, folder):
    """Unzips as Lambda does, with modes and links."""
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        for info in archive.infolist():
            path, mode = folder / info.filename, info.external_attr >> 16
            path.parent.mkdir(parents=True, exist_ok=True)
            if stat.S_ISLNK(mode):
                path.symlink_to(archive.read(info).decode())
            else:
                path.write_bytes(archive.read(info))
                path.chmod(mode & 0o777)
    return folder


def call(folder, content, *layers, file="app.js"):
    """Returns what the handler returns."""
    for layer in layers:
        unzip(layer, folder / "opt")
    handler = unzip(content, folder / "task") / file
    modules = str(folder / "opt/nodejs/node_modules")
    return json.loads(run(folder, "node", "-e", LOAD, handler, NODE_PATH=modules))
