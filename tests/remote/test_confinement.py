import json
import os
import shutil
import signal
import sys
import zipfile
from datetime import datetime
from pathlib import Path
from zoneinfo import ZoneInfo

import pytest
from replicas import read, workers
from support import eventually, python
from takeover import natively, require_confinement, take_over

from wasm_sandbox import Mount, ProcessExecutor, Sandbox, SetupError, UsageError
from wasm_sandbox.engine import cache
from wasm_sandbox.remote.client import workers as pool
from wasm_sandbox.remote.confinement import trial

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="seccomp and Landlock are only on Linux")


@pytest.fixture
def supported():
    require_confinement()


@pytest.fixture
def own_workers():
    earlier = set(workers())
    return lambda: list(set(workers()) - earlier)


def status_of(task):
    return dict(line.split(":\t", 1) for line in read(f"{task}/status").splitlines() if ":\t" in line)


def test_a_worker_is_confined_by_default_in_every_thread_and_inherits_nothing(
    supported, own_workers, monkeypatch, tmp_path, capfd
):
    take_over(monkeypatch)
    with open(tmp_path / "secret", "w") as secret, ProcessExecutor(workers=1, values="exact") as executor:
        os.set_inheritable(secret.fileno(), True)
        in_force = executor.describe().confinement
        assert (in_force.seccomp, in_force.landlock >= 2, in_force.gaps) == (True, True, ())
        assert executor.session().describe().confinement == in_force
        assert executor.describe() == Sandbox(values="exact").describe()
        noon = datetime(2020, 7, 1, 12, tzinfo=ZoneInfo("Europe/Paris"))
        assert repr(executor.run("noon", inputs={"noon": noon}).value) == repr(noon)

        (worker,) = own_workers()
        filters = int(status_of("/proc/self")["Seccomp_filters"]) + 1
        threads = [status for task in Path(f"/proc/{worker}/task").iterdir() if (status := status_of(task))]
        assert len(threads) > 1
        assert {(int(each["Seccomp_filters"]), int(each["CapPrm"], 16) & ~0b1110) for each in threads} == {(filters, 0)}
        own = {os.path.realpath(path) for path in ("/proc/self/fd/2", secret.name)} - {os.devnull}
        assert own.isdisjoint(map(os.path.realpath, Path(f"/proc/{worker}/fd").iterdir()))

        assert natively(executor, "os.write(2, b'\\x1b[2Jhello')") == "done"
        shown = []
        eventually(lambda: shown.append(capfd.readouterr().err) or "?[2Jhello" in "".join(shown))


def test_a_worker_with_a_thread_that_would_stay_free_is_refused(supported, monkeypatch):
    stray = "import threading; threading.Thread(target=signal.pause, daemon=True).start()"
    take_over(
        monkeypatch, f"from wasm_sandbox.remote.confinement import entering; entering._THREAD_EXIT_SECONDS = 0; {stray}"
    )
    with ProcessExecutor(workers=1) as executor, pytest.raises(SetupError, match="has started a thread"):
        executor.run("1")


def test_a_worker_has_the_mounts_of_its_run_and_no_others(supported, own_workers, monkeypatch, tmp_path):
    take_over(monkeypatch)
    (data := tmp_path / "data").mkdir()
    (data / "a").write_text("first")
    reading, writing = f"result = open('{data}/a').read()", f"open('{data}/b', 'w')"
    with ProcessExecutor(workers=1) as executor:
        assert natively(executor, writing, mounts=[Mount(data, "/data", "rw")]) == "done"
        assert natively(executor, writing, mounts=[Mount(data, "/data")]) == "EACCES"
        same = own_workers()
        assert natively(executor, reading, mounts=[Mount(data, "/elsewhere", "overlay")]) == "first"
        assert own_workers() == same

        shutil.rmtree(data)
        data.mkdir()
        (data / "a").write_text("second")
        assert executor.run("open('/data/a').read()", mounts=[Mount(data, "/data")]).value == "second"
        assert natively(executor, reading) == "EACCES"


def is_confined(worker):
    return status_of(f"/proc/{worker}")["Seccomp_filters"] != status_of("/proc/self")["Seccomp_filters"]


def test_once_mounts_vary_a_spare_worker_waits_for_the_next_ones(supported, own_workers, tmp_path):
    def save_in(name):
        (folder := tmp_path / name).mkdir()
        (folder / "a").touch(0o640)
        code = "open('/data/a', 'w').write('saved'); count()"
        result = executor.run(code, mounts=[Mount(folder, "/data", "rw")])
        assert result.error is None
        assert ((folder / "a").read_text(), (folder / "a").stat().st_mode & 0o777) == ("saved", 0o640)
        return result.value

    def count():
        return sum(map(is_confined, own_workers()))

    def spares():
        return [worker for worker in own_workers() if not is_confined(worker)]

    with ProcessExecutor(workers=1, tools=[count]) as executor:
        assert (save_in("first"), spares()) == (1, [])
        assert save_in("second") == 1
        eventually(spares)
        (spare,) = spares()
        assert (save_in("third"), is_confined(spare)) == (1, True)
        eventually(spares)
        os.kill(*spares(), signal.SIGKILL)
        assert save_in("fourth") == 1
        eventually(spares)
    assert own_workers() == []


def test_a_file_that_is_replaced_while_its_worker_starts(supported, monkeypatch, tmp_path):
    """Afterwards the first inode is back, as when a file system uses its number again."""
    (file := tmp_path / "a").write_text("first")
    set_up = pool.Worker.set_up

    async def replace_and_set_up(*arguments):
        monkeypatch.undo()
        file.rename(tmp_path / "away")
        file.write_text("second")
        await set_up(*arguments)

    monkeypatch.setattr(pool.Worker, "set_up", replace_and_set_up)
    with ProcessExecutor(workers=1, mounts=[Mount(file, "/a")]) as executor:
        assert executor.run("open('/a').read()").value == "second"
        (tmp_path / "away").replace(file)
        assert executor.run("open('/a').read()").value == "first"


def test_archives_and_broken_links_on_the_module_path(supported, monkeypatch, tmp_path):
    archives = {
        "application.zip": ["secrets_of_mine.py"],
        "installed.zip": ["some-1.0.dist-info/METADATA", "some.py"],
        "bundle.zip": ["lib/early/__init__.py", "lib/early/late.py"],
    }
    for name, members in archives.items():
        with zipfile.ZipFile(tmp_path / name, "w") as archive:
            for member in members:
                archive.writestr(member, "Name: some" if member.endswith("METADATA") else "")
    (tmp_path / "library/other-1.0.dist-info").mkdir(parents=True)
    (tmp_path / "library/loop").symlink_to("loop")
    added = ("application.zip", "installed.zip", "bundle.zip/lib", "library")
    monkeypatch.setattr(sys, "path", [*sys.path, *(str(tmp_path / name) for name in added)])
    take_over(monkeypatch, "import early")
    with ProcessExecutor(workers=1) as executor:
        assert natively(executor, "import early.late, some") == "done"
        assert natively(executor, f"open('{tmp_path}/application.zip')") == "EACCES"


OUT_OF_DESCRIPTORS = """
import errno, os, resource, sys
from wasm_sandbox.remote.confinement import permissions

fchmod = os.fchmod
permissions.ask_parent_through(permissions.serve([sys.argv[1]]))
# This process is the parent too.
ask, os.fchmod = os.fchmod, fchmod
file = os.open(f"{sys.argv[1]}/a", os.O_CREAT, 0o600)
ask(file, 0o600)
usual = resource.getrlimit(resource.RLIMIT_NOFILE)
resource.setrlimit(resource.RLIMIT_NOFILE, (0, usual[1]))
try:
    ask(file, 0o644)
except OSError as error:
    print(errno.errorcode[error.errno])
resource.setrlimit(resource.RLIMIT_NOFILE, usual)
ask(file, 0o640)
"""


def test_a_parent_that_was_out_of_descriptors_sets_modes_again(tmp_path):
    finished = python(OUT_OF_DESCRIPTORS, tmp_path, cwd=tmp_path)
    assert (finished.stdout, finished.stderr) == ("EMFILE\n", "")
    assert (tmp_path / "a").stat().st_mode & 0o777 == 0o640


def test_an_rw_mount_that_opens_more_than_itself_is_a_gap(supported, monkeypatch, tmp_path):
    (file := tmp_path / "a").write_text("a")
    one_file = [Mount(file, "/a", "rw")]
    with ProcessExecutor(workers=1, mounts=one_file) as executor:
        gap = f"the rw mount at /a is one file, which lets a worker change all of {tmp_path}"
        assert executor.describe().confinement.gaps == (gap,)
        assert [executor.run("open('/a', 'a').write('!')").status for _ in range(2)] == ["ok", "ok"]
    assert file.read_text() == "a!!"
    with ProcessExecutor(confinement="required") as executor, pytest.raises(UsageError, match="is one file"):
        executor.run("1", mounts=one_file)
    monkeypatch.setenv(cache.ENVIRONMENT_VARIABLE, str(tmp_path / "cache"))
    with pytest.raises(UsageError, match="lets a worker change the cache"):
        ProcessExecutor(confinement="required", mounts=[Mount(tmp_path, "/data", "rw")])


def test_what_a_worker_must_build_goes_into_the_cache(supported, tmp_path, capfd):
    (tmp_path / "mine.py").write_text("ANSWER = 42")
    before = set(cache.folder().glob("packages-*.entry"))
    with ProcessExecutor(workers=1, packages=[tmp_path / "mine.py"]) as executor:
        assert executor.run("import mine; mine.ANSWER").value == 42
    assert set(cache.folder().glob("packages-*.entry")) - before
    assert "Cannot use the cache" not in capfd.readouterr().err


@pytest.mark.slow
@pytest.mark.parametrize("is_usable", [True, False])
def test_an_empty_cache_and_one_that_cannot_be_used(supported, monkeypatch, tmp_path, is_usable):
    (folder := tmp_path / "cache").mkdir()
    folder.chmod(0o700 if is_usable else 0o777)
    monkeypatch.setenv(cache.ENVIRONMENT_VARIABLE, str(folder))
    (tmp_path / "mine.py").write_text("ANSWER = 42")
    with ProcessExecutor(workers=1, packages=[tmp_path / "mine.py"], confinement="required") as executor:
        assert executor.run("import mine; mine.ANSWER").value == 42
    assert any(folder.glob("module-*.entry")) == is_usable


def test_turning_it_off():
    with ProcessExecutor(confinement="off") as executor:
        assert executor.describe().confinement == trial.Confinement(gaps=("confinement is off",))
    with pytest.raises(UsageError, match="'auto', 'required' or 'off', not True"):
        ProcessExecutor(confinement=True)


def test_a_python_that_always_starts_a_thread_is_a_gap(supported, monkeypatch):
    stray = "import signal, threading; threading.Thread(target=signal.pause, daemon=True).start()"
    at_once = "main.__globals__['_THREAD_EXIT_SECONDS'] = 0"
    monkeypatch.setattr(trial, "_BOOT", trial._BOOT.replace("; main()", f"; {stray}; {at_once}; main()"))
    found = trial._try_both.__wrapped__()
    assert (found.seccomp, found.landlock) == (False, 0)
    assert ["starts a thread" in gap for gap in found.gaps] == [True, True]


def test_a_trial_that_breaks_is_not_taken_for_a_machine_that_refuses(monkeypatch):
    monkeypatch.setattr(trial, "_BOOT", "raise MemoryError")
    monkeypatch.setattr(trial, "_try_both", trial._try_both.__wrapped__)
    with ProcessExecutor() as executor, pytest.raises(SetupError, match="MemoryError"):
        executor.run("1")


ON_A_LESSER_MACHINE = """
import errno, json, signal, sys, seccompy
from wasm_sandbox import Mount, ProcessExecutor, SetupError
from wasm_sandbox.remote.confinement import trial

machine = seccompy.Filter()
exec(sys.argv[1])
machine.load()
try:
    ProcessExecutor(confinement="required")
except SetupError as error:
    refusal = str(error)
signal.signal(signal.SIGCHLD, signal.SIG_IGN)
with ProcessExecutor(workers=1, mounts=[Mount(sys.argv[2], "/data", "rw")]) as executor:
    assert executor.run("open('/data/a', 'a').write('!')").status == "ok"
    print(json.dumps(vars(executor.describe().confinement) | {"refusal": refusal}))
"""
NO_LANDLOCK = "machine.errno('landlock_create_ruleset', errno.ENOSYS)"
NO_SECCOMP = "machine.errno('seccomp', errno.ENOSYS)"
ABI_1 = (
    "trial._BOOT = trial._BOOT.replace('; main()', '; import landlockpy; landlockpy.abi_version = lambda: 1; main()')"
)


@pytest.mark.parametrize(
    ("change", "seccomp", "landlock", "cause"),
    [
        (f"{NO_LANDLOCK}; {NO_SECCOMP}", False, False, "Landlock cannot be used: the kernel lacks it"),
        pytest.param(NO_SECCOMP, False, True, "seccomp cannot be used: the kernel lacks it", marks=pytest.mark.slow),
        pytest.param("machine.kill('landlock_create_ruleset')", True, False, "kills whoever", marks=pytest.mark.slow),
        (ABI_1, True, False, "the kernel has ABI 1"),
    ],
    ids=["neither", "no seccomp", "a filter that kills", "ABI 1"],
)
def test_a_machine_that_lacks_something(supported, tmp_path, change, seccomp, landlock, cause):
    (tmp_path / "a").write_text("a")
    finished = python(ON_A_LESSER_MACHINE, change, tmp_path, cwd=tmp_path)
    assert finished.returncode == 0, finished.stderr
    said = json.loads(finished.stdout)
    assert (said["seccomp"], said["landlock"] > 0, (tmp_path / "a").read_text()) == (seccomp, landlock, "a!")
    assert said["refusal"] == f"Confinement is required, but {'; and '.join(said['gaps'])}"
    assert cause in said["refusal"]
