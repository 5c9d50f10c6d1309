"""Taking up what a run folder already holds. Nothing is written until all of it has been read."""

import dataclasses
import functools
from collections.abc import Callable
from pathlib import Path

from purerl.config.building import Setup
from purerl.envs.spec import Spec
from purerl.experiment import checkpoints, devices, manifest, reports, results
from purerl.experiment.checkpoints import Checkpoint
from purerl.experiment.history import History
from purerl.experiment.program import Program
from purerl.experiment.results import Results
from purerl.experiment.store import Store, part_folder
from purerl.formats import checkpoints_v1, runs
from purerl.formats.policies import network_settings
from purerl.learning.inputs import as_trained_on
from purerl.policies import loading, saving
from purerl.policies.multi_agent import MultiAgentPolicy
from purerl.storage import array_files, files
from purerl.types import PyTree


def with_stored_layout(setup: Setup, folder: Path | None) -> Setup:
    if folder is None or not (folder / manifest.MANIFEST).exists():
        return setup
    recorded = manifest.read(folder)
    if setup.env.has_privileged and setup.frozen is None:
        for index in range(len(runs.parts_of(recorded))):
            setup = _with_stored_readers(setup, part_folder(folder, index))
    spec = runs.spec_of(recorded, setup.env.spec)
    is_same = spec is setup.env.spec
    return (
        setup
        if is_same
        else dataclasses.replace(setup, env=dataclasses.replace(setup.env, spec=spec))
    )


def with_stored_encoding(setup: Setup, folder: Path) -> Setup:
    """A run keeps the inputs that its weights were made for, however its spaces are read now."""
    stored = _stored_network(folder)
    spec = setup.env.spec if stored is None else stored[0]
    if spec.unencoded() != setup.env.spec.unencoded():
        return setup
    spec = dataclasses.replace(spec, needs_mask=setup.env.spec.needs_mask)
    return dataclasses.replace(setup, env=dataclasses.replace(setup.env, spec=spec))


def _with_stored_readers(setup: Setup, folder: Path) -> Setup:
    """A run's privileged entries go to those who have read them so far."""
    if (stored := _stored_network(folder)) is None:
        return setup
    adapted = dataclasses.replace(setup, env=as_trained_on(setup.env, *stored))
    return adapted if adapted.env.spec is setup.env.spec else with_stored_encoding(adapted, folder)


def _stored_network(folder: Path) -> tuple[Spec, files.JsonObject] | None:
    """The spaces and the settings of the network whose results a part holds."""
    if not (folder / results.RESULTS).is_file():
        return None
    description = array_files.read(folder / results.RESULTS, "results")[1].get("policy")
    if description is None:
        return None
    try:
        return loading.read_spec(description), network_settings(description)
    except (KeyError, TypeError) as error:
        raise files.damaged(folder / results.RESULTS, error) from error


def check_resumable(store: Store) -> None:
    if store.folder is not None and not all(
        each and each.history.finished for each in store.stored
    ):
        devices.in_writer(functools.partial(files.check_writable, store.folder), store.folder)
    for stored in filter(None, store.stored):
        if not stored.history.finished and checkpoints.latest(stored.path.parent) is None:
            raise FileExistsError(
                f"{stored.path.parent} holds results but no checkpoint, so it cannot be resumed "
                "or lengthened; choose another out, and pass its policy as init=..."
            )


def take_finished(store: Store, index: int, make_program: Callable[[], Program]) -> None:
    """Put back whatever a finished part has lost that its results can give.

    Only a policy that they cannot rebuild needs the checkpoint.
    """
    folder, trained = store.folder, store.trained[index]
    assert folder is not None
    own_folder, rebuilt = part_folder(folder, index), None
    try:
        rebuilt = trained.policies(False)
    except ValueError:
        # An algorithm of one's own may make a policy class, or modules, that only it knows.
        if store.plan.config._is_built_in():
            raise

    @functools.cache
    def from_checkpoint(best: bool) -> PyTree:
        if checkpoints.latest(own_folder) is None:
            raise ValueError(
                f"this run's policy is of its own making, and {own_folder} has lost the checkpoint "
                "that held it; restore that from a copy"
            )
        program = make_program()
        reached = restore(own_folder, store.stored[index], program)
        return reached.best if best else program.policies(reached.loop)

    def repair() -> None:
        checkpoints.tidy(own_folder)
        if rebuilt is not None:
            reports.write_policies(folder, trained, replace=False)
        if reports.is_behind(folder / reports.TABLE):
            reports.write_table(folder, store.run())
        if reports.is_behind(folder / reports.PICTURE):
            reports.write_picture(folder, store.run())

    lacks_a_member = isinstance(rebuilt, MultiAgentPolicy) and rebuilt.without_policy()
    if rebuilt is None or (lacks_a_member and checkpoints.latest(own_folder)):
        store.trained[index] = trained._replace(policies=from_checkpoint)
    devices.in_writer(repair, folder)


def restore(folder: Path | None, stored: Results | None, program: Program) -> Checkpoint:
    """Where to carry on from: the newest checkpoint, or with none, the start."""
    checkpoint = None if folder is None else checkpoints.latest(folder)
    if checkpoint is None:
        return Checkpoint(program.start(), History(program.plan))
    reached = checkpoints.restore(checkpoint, program)
    if stored and stored.version == 1 and stored.history.iterations == reached.history.iterations:
        weights = saving.named_arrays(program.policies(reached.loop)) if stored.weights else {}
        checkpoints_v1.check_against(stored, reached.history, weights, checkpoint)
    return reached
