"""Two ways to a writable folder with one interface: through a mount, and without FUSE."""

import base64
import os
import subprocess
from pathlib import Path

from harness import BINARY, BUILD, FAULTY, Mount


class Died(Exception):
    pass


class Folder:
    """What both ways and a plain folder can do."""

    def save(self, path, *pieces):
        self.patch(path, 0, *pieces, flags=os.O_CREAT | os.O_TRUNC)

    def patch(self, path, offset, *pieces, flags=0):
        handle = self.open(path, os.O_WRONLY | flags)
        try:
            for piece in pieces:
                self.pwrite(handle, piece, offset)
                offset += len(piece)
        except OSError:
            self.close_quietly(handle)
            raise
        self.close(handle)

    def close_quietly(self, handle):
        try:
            self.close(handle)
        except OSError:
            return

    def read(self, path):
        handle = self.open(path, os.O_RDONLY)
        try:
            return self.pread(handle, 1 << 20, 0)
        finally:
            self.close(handle)

    def snapshot(self, folder=""):
        """Every path and its bytes; None for a folder."""
        found = {}
        for name in self.list(folder + "."):
            if name.endswith("/"):
                found |= {folder + name[:-1]: None} | self.snapshot(folder + name)
            else:
                found[folder + name] = self.read(folder + name)
        return found


class Plain(Folder):
    pread, pwrite, close, fsync = os.pread, os.pwrite, os.close, os.fsync

    def __init__(self, root):
        self.root = Path(root).absolute()

    def open(self, path, flags):
        return os.open(self.root / path, flags, 0o644)

    def list(self, path):
        return [each.name + "/" * each.is_dir() for each in os.scandir(self.root / path)]

    def rename(self, old, new):
        os.rename(self.root / old, self.root / new)

    def truncate(self, path, size):
        os.truncate(self.root / path, size)

    def unlink(self, path):
        os.unlink(self.root / path)

    def mkdir(self, path):
        os.mkdir(self.root / path)

    def rmdir(self, path):
        os.rmdir(self.root / path)


class Mounted(Plain):
    def __init__(self, output, *sources, shard_size=0, options=""):
        words = options.split() + [f"--max-shard-size={shard_size}"] * bool(shard_size)
        binary = FAULTY if "TM_THRESHOLD" in os.environ else BINARY
        self.mount = Mount(*sources, *words, "--output", output, "--no-autosave", binary=binary)
        super().__init__(self.mount.path)

    def commit(self):
        return self.mount.commit(code=None).returncode

    def finish(self):
        return self.mount.unmount(code=None).returncode

    def kill(self):
        self.mount.kill()


class Driver(Folder):
    """The other end of tests/harness/driver.c."""

    def __init__(self, output, *sources, shard_size=0, options="", **environment):
        argv = [BUILD / "tests/driver", output, str(shard_size), options, *sources]
        pipe = subprocess.PIPE
        self.process = subprocess.Popen(argv, stdin=pipe, stdout=pipe, env=os.environ | environment)
        try:
            self.answer()
        except OSError:
            self.stop()
            raise

    def answer(self):
        line = self.process.stdout.readline().decode(errors="replace")
        if not line:
            self.process.communicate()
            assert self.process.returncode == -9
            raise Died
        failure, result = line[:-1].split(" ", 1)
        if int(failure):
            raise OSError(int(failure), result)
        return result

    def ask(self, *words):
        os.write(self.process.stdin.fileno(), " ".join(map(str, words)).encode() + b"\n")
        return self.answer()

    def __getattr__(self, name):
        assert name in ("open", "close", "fsync", "rename", "truncate", "unlink", "mkdir", "rmdir")
        return lambda *words: self.ask(name, *words)

    def pwrite(self, handle, data, offset):
        self.ask("pwrite", handle, base64.b64encode(data).decode(), offset)

    def pread(self, handle, size, offset):
        return base64.b64decode(self.ask("pread", handle, size, offset))

    def list(self, path):
        handle = self.open(path, os.O_RDONLY)
        names = self.ask("list", handle).split()
        self.close(handle)
        return names

    def commit(self):
        return int(self.ask("commit"))

    def finish(self):
        status = int(self.ask("finish"))
        self.stop()
        return status

    def stop(self):
        self.process.communicate()
        if self.process.returncode == -9:
            raise Died
        assert self.process.returncode == 0

    def kill(self):
        if self.process.returncode is None:
            self.process.kill()
            self.process.communicate()
