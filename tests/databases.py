"""A real PostgreSQL server, on loopback."""

import glob
import os
import pwd
import shutil
import signal
import subprocess
import tempfile
from contextlib import contextmanager

import psycopg
from replicas import free_port
from support import eventually, need


def _programs():
    """Debian keeps them off the PATH."""
    found = shutil.which("initdb") or max(glob.glob("/usr/lib/postgresql/*/bin/initdb"), default=None)
    need(found, "it needs PostgreSQL: apt-get install postgresql")
    return os.path.dirname(os.path.realpath(found))


class Postgres:
    def __init__(self, folder):
        self._folder, self.port = folder, free_port()
        # PostgreSQL refuses to run as root.
        self._as_user = {"user": "nobody", "cwd": folder} if os.getuid() == 0 else {}
        if self._as_user:
            os.chown(folder, pwd.getpwnam("nobody").pw_uid, -1)
        options = ["-D", f"{folder}/data", "-U", "tests", "-A", "trust", "-E", "UTF8", "--no-locale", "--no-sync"]
        subprocess.run([f"{_programs()}/initdb", *options], check=True, stdout=subprocess.DEVNULL, **self._as_user)

    def url(self, name):
        return f"postgresql://tests@127.0.0.1:{self.port}/{name}"

    def start(self):
        command = [f"{_programs()}/postgres", "-D", f"{self._folder}/data", "-h", "127.0.0.1", "-p", str(self.port)]
        # -F spares it waiting for the disk. Only a crash of the machine could tell.
        self._process = subprocess.Popen([*command, "-k", "", "-F"], stderr=subprocess.DEVNULL, **self._as_user)
        eventually(self._answers)

    def _answers(self):
        assert self._process.poll() is None, "PostgreSQL did not start"
        try:
            psycopg.connect(self.url("postgres")).close()
        except psycopg.OperationalError:
            return False
        return True

    def stop(self):
        """As in a crash: it must recover from its log."""
        self._process.send_signal(signal.SIGQUIT)
        self._process.wait()

    def new_database(self):
        """Gives its URL."""
        with psycopg.connect(self.url("postgres"), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {(name := 'd' + os.urandom(8).hex())}")
        return self.url(name)

    def new_schema(self):
        """Gives its URL. It is much quicker to make and to remove than a database, which is hundreds of files."""
        with psycopg.connect(self.url("postgres"), autocommit=True) as connection:
            connection.execute(f"CREATE SCHEMA {(name := 's' + os.urandom(8).hex())}")
        return self.url(f"postgres?options=-csearch_path%3D{name}")


@contextmanager
def postgres_server():
    with tempfile.TemporaryDirectory(prefix="postgres-") as folder:
        server = Postgres(folder)
        server.start()
        try:
            yield server
        finally:
            server.stop()
