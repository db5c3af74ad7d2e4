"""A study's finished seeds on disk, one file each, all made with the same settings."""

from collections.abc import Callable
from pathlib import Path

from tvjax._core.files import clear_drafts, replacing
from tvjax.study.identity import objection
from tvjax.study.processes import own_share
from tvjax.study.trial import Trial
from tvjax.study.workers import in_parallel


def stored_seeds(folder: Path) -> list[int]:
    """The seeds N for which the folder has a file `seed-N.npz`, in order."""
    names = (file.stem.removeprefix("seed-") for file in folder.glob("seed-*.npz"))
    return sorted(int(name) for name in names if name.isdecimal())


def load_seed(folder: Path, seed: int) -> Trial:
    """A stored seed, whatever study made it."""
    with _file(folder, seed).open("rb") as file:
        return Trial.read(file)


def _file(folder: Path, seed: int) -> Path:
    return folder / f"seed-{seed}.npz"


class Folder:
    """One study's seeds. It hands out none that it has not checked against the running study.

    Args:
        path: The directory. It need not exist yet.
        seeds: Those that the running study asks for.
        settings_of: Gives the settings that the running study would have for a stored seed.
        workers: How many seeds to check at once.
    """

    def __init__(
        self,
        path: Path,
        seeds: list[int],
        settings_of: Callable[[Trial], dict[str, str]],
        workers: int,
    ) -> None:
        self.path, self._seeds, self._settings_of, self._workers = path, seeds, settings_of, workers
        self._checked: set[int] = set()
        self._listed: set[int] = set()

    def check_share(self) -> None:
        """Check this process's share of all the seeds that are there, asked for or not."""
        self._listed = set(stored_seeds(self.path))
        others = sorted(self._listed.difference(self._seeds))
        self._check([seed for seed in own_share(self._seeds + others) if seed in self._listed])

    def check_newcomers(self) -> None:
        """Check the seeds that have come since `check_share`."""
        self._check([seed for seed in stored_seeds(self.path) if seed not in self._listed])

    def resume(self) -> list[Trial]:
        """Make and tidy the directory, and load this process's share of the finished seeds."""
        self.path.mkdir(parents=True, exist_ok=True)
        clear_drafts(self.path)
        stored = set(stored_seeds(self.path))
        found = [seed for seed in own_share(self._seeds) if seed in stored]
        return in_parallel(self._load, found, self._workers)

    def save(self, trial: Trial) -> None:
        """Store a seed, unless another run of the same study has. Call it in `Claim.writing`."""
        if (path := _file(self.path, trial.seed)).exists():
            self._load(trial.seed)
            return
        with replacing(path) as file:
            trial.write(file)

    def _check(self, seeds: list[int]) -> None:
        in_parallel(lambda seed: self._load(seed).seed, seeds, self._workers)

    def _load(self, seed: int) -> Trial:
        """A stored seed. Raises `ValueError` if it may have been made by another study."""
        trial = load_seed(self.path, seed)
        if seed in self._checked:
            return trial
        try:
            settings = self._settings_of(trial)
        except Exception as error:
            error.add_note(f"This is from making seed {seed} again, to check it in {self.path}.")
            raise
        if reason := objection(trial.settings, settings):
            raise ValueError(f"{self.path} holds {reason}")
        self._checked.add(seed)
        return trial
