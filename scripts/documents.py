"""The shape of each verb's JSON and of each stored file, for scripts/schemas.py.

Where the code has a type for one, that type is used. The tests hold real outputs against the rest, and fail on a field
that is missing here. A class's first line is its schema's title.
"""

from typing import Any, Literal, get_type_hints

from pydantic import BaseModel, ConfigDict, Field, create_model

from verlc.cli.doctor import Capability
from verlc.corpus.manifest import Example
from verlc.corpus.manifest import Manifest as CorpusManifest
from verlc.corpus.survey import Difference as CorpusDifference
from verlc.diagnostics import Rule
from verlc.diff.stand_ins import StandIn
from verlc.explain.history import Change
from verlc.explain.rules import File
from verlc.explain.stock import Caveat
from verlc.lower.report import AssumptionReport, DiagnosticReport, FieldClass, ImportReport, KeyReport, Status
from verlc.migrate.passage import Action
from verlc.plan.gpus import Gpu
from verlc.plan.memory import Parts
from verlc.plan.step import Updates
from verlc_runtime.data.convert import Summary
from verlc_runtime.plan import Plan
from verlc_runtime.runs import records
from verlc_runtime.runs.inspection import CheckpointSummary
from verlc_runtime.runs.summary import RunSummary
from verlc_runtime.runs.symptoms import Symptom

SOMETIMES: Any = object()
"""The default of a field that only some documents have. Every other field is always there, if only as null."""

Figure = float | Literal["inf", "-inf", "nan"]
Unknowns = dict[str, str]


class Part(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True)


def part(name: str, /, *bases: type, **fields: Any) -> Any:
    """An object with the fields of some tuples or dataclasses, and others. `from_` is the field `from`."""
    hints = {key: kind for base in bases for key, kind in get_type_hints(base).items()} | fields
    return create_model(name, **{k: (kind, Field(alias=k.rstrip("_"))) for k, kind in hints.items()})


def titled(title: str, /, *bases: type, **fields: Any) -> Any:
    document = part("Document", *bases, **fields)
    document.__doc__ = title
    return document


# ---- Checking a job

Problem = part("Problem", message=str, help=str | None)


class Place(Part):
    file: str | None
    line: int | None
    column: int | None


class Diagnostic(DiagnosticReport):
    end_column: int | None
    excerpt: str | None
    """The line of the file, with secrets masked."""


class Fixable(Diagnostic):
    fix: Literal["safe", "unsafe"] | None


class Reading(Part):
    assumptions: list[AssumptionReport]
    unknowns: Unknowns
    """Each placeholder, and the shell expression that it stands for."""
    diagnostics: list[Diagnostic]


class Input(Part):
    file: str | None
    """Null if the words after `--` are the whole job."""
    profiles: list[part("Choice", id=str, reason=str, guessed=bool)]
    assumptions: list[AssumptionReport]


class Origin(Part):
    kind: Literal["default", "file", "override", "derived"]
    file: str = SOMETIMES
    line: int = SOMETIMES
    column: int = SOMETIMES
    follows: list[str] = SOMETIMES
    """The keys that the value is interpolated or derived from."""
    assigned_at: Place = SOMETIMES
    """The shell assignment that supplied the value."""


class Launch(Place):
    module: str
    profile: str | None
    profile_reason: str | None
    argv: list[str]
    """The words after the module."""
    config: dict[str, Any] | None
    """By dotted key. Lists and empty maps are leaves, and a missing value is `???`. Null if it does not compose."""
    origins: dict[str, Origin] | None


class Resolved(Reading):
    """Each launch's final config"""

    launches: list[Launch]


class Command(Reading):
    """A launch command"""

    command: str | None
    """Quoted for bash. Null if errors stand in the way."""
    argv: list[str] | None
    """The whole command."""
    script: str | None
    """With --launcher."""


Sighting = part("Sighting", id=str, title=str, line=int, excerpt=str, frame=str | None, count=int)


class Finding(Part, Sighting):
    role: Literal["root", "other", "outlived"]
    cause: str
    help: str
    overrides: list[part("Override", key=str, value=Any, current=Any, word=str, reason=str)]
    tunable: bool
    """Whether this kind of failure can have overrides."""
    lint: list[part("LintError", code=str, message=str, help=str | None)] | None
    source: str | None
    consequences: list[Sighting]


class Diagnosis(Part):
    """Why a job failed"""

    log: str
    lines: int
    cut_short: bool
    finished: bool
    recognised: bool
    findings: list[Finding]
    last_exception: part("LastException", id=str | None, line=int, excerpt=str, frame=str | None) | None
    last_step: part("LastStep", step=int, line=int) | None
    settings: part("Settings", from_=str, profiles=list[str]) | None


# ---- Writing and moving a job


class Starter(Part):
    """A starting script"""

    profile: str
    script: str
    module: str
    argv: list[str]
    unknowns: Unknowns
    path: str | None
    diagnostics: list[Diagnostic]


class MigratedKey(Place):
    key: str
    value: Any
    kind: FieldClass = Field(alias="class")
    action: Action
    target: str | None
    target_value: Any
    reason: str


class Migration(Reading):
    """A job, edited for another release"""

    source: str = Field(alias="from")
    from_reason: str
    from_guessed: bool
    to: str
    complete: bool
    written: bool
    files: list[str]
    diff: str
    argv: list[str] | None
    """The first launch's words after the module."""
    launches: list[part("Launch", module=str, argv=list[str])]
    overrides: list[str]
    """What the words after `--` become."""
    fields: list[MigratedKey]


class Translated(Part):
    report_format: Literal[1]
    verlc_version: str
    status: Status
    source: str = Field(alias="from")
    to: str
    argv: list[str] | None
    """The words after the module."""
    fields: list[KeyReport]


class ToRelease(Translated):
    """A job for another system"""

    module: str
    command: str | None
    needs: list[str]
    """The files that the script needs beside it."""
    notes: list[str]
    warnings: list[str]
    stand_in: part("StandIn", StandIn)
    unknowns: Unknowns
    error: Problem = SOMETIMES
    """Why it was refused."""


class ToRecipe(Translated):
    """a recipe"""

    recipe: dict[str, Any]


Side = part("Side", file=str, profile=str)
Differences = list[part("Difference", key=str, a=Any, b=Any, a_keys=list[str], b_keys=list[str], reason=str | None)]


class Comparison(Part):
    """Two jobs, compared by meaning"""

    a: Side
    b: Side
    learns_alike: bool
    learned: Differences
    surroundings: Differences
    placement: Differences
    notes: list[str]


# ---- Planning and training

Count = int | None
RoleUpdates = part("Updates", Updates)
Phase = part("Phase", phase=str, **dict.fromkeys(get_type_hints(Parts), int), total=int)


class Step(Part):
    prompts: Count
    samples_per_prompt: Count
    sequences: Count
    max_prompt_tokens: Count
    max_response_tokens: Count
    mean_tokens: Count
    actor: RoleUpdates
    critic: RoleUpdates | None


class Planned(Part, Plan):
    profile: str | None
    checkpoints: Count
    upper_bound: bool
    """Whether the counts fall if enough prompts turn out to be too long."""
    notes: list[str]
    step: Step
    objective: dict[str, str | None]
    model: part("Model", path=str | None, lora_rank=Count, parameters=Count, trained_parameters=Count, experts=Count)
    gpus: Count
    gpu: part("Gpu", Gpu, usable_bytes=int) | None
    chosen: dict[str, bool | int | float]
    """The sizes that a recipe leaves open, as a run on this GPU would choose them, by their key under `placement`."""
    memory: part("Memory", basis=Literal["estimate", "runtime"], peak=int, phases=list[Phase]) | None
    """In bytes, on one GPU."""
    fits: bool | None
    memory_notes: list[str]
    fit: (
        part("Fit", found=bool, overrides=list[str], reasons=dict[str, str], left_alone=list[str], obstacle=str | None)
        | None
    )


class JobPlan(Planned):
    """What a job's batch sizes mean, and its memory"""

    assumptions: list[AssumptionReport]


Equal = part("Equal", profile=str, command=str | None, argv=list[str] | None, before=list[str], notes=list[str])


class DryRun(Planned):
    """with --dry-run, its plan"""

    recipe: dict[str, Any]
    commands: list[Equal]
    warnings: list[str]


class Server(Part):
    """The state of the server"""

    status: Literal["starting", "ready", "busy", "stopped", "stale"]
    address: str | None = SOMETIMES
    pid: int = SOMETIMES
    model: str = SOMETIMES
    workers: int = SOMETIMES
    device: str = SOMETIMES
    version: str = SOMETIMES
    losses: list[str] = SOMETIMES
    estimators: list[str] = SOMETIMES
    help: str = SOMETIMES


TriedRow = part("Row", origin=str, prompt=str, images=list[list[int]], ground_truth=str, scores=dict[str, Figure])


class Installation(Part):
    """What is installed, and what that allows"""

    verlc_version: str
    python_version: str
    packages: dict[str, str | None]
    gpus: list[str]
    capabilities: dict[str, Capability]
    advice: list[str]


_MEASURED = dict.fromkeys(("logprob_gap", "gradient_error", "sampling_seconds", "learning_seconds"), Figure | None)


class Qualification(Part):
    """with --qualify, the record of the GPU's paths"""

    qualification_format: Literal[1]
    passed: bool
    device: str
    environment: dict[str, str | None]
    model: dict[str, Any]
    workload: dict[str, int]
    checks: list[part("Check", path=str, problem=str | None, **_MEASURED)]
    seconds: float
    memory: dict[str, float]


# ---- Using a run

_SAMPLE_LOGS = (records.TrajectoryRecord, records.RewardRecord, records.AdvantageRecord)
_SAMPLE = {name: field.annotation for log in _SAMPLE_LOGS for name, field in log.model_fields.items()}
Sample = part("Sample", name=str, **{name: kind for name, kind in _SAMPLE.items() if name != "run_format"})


class RunOrigin(Part):
    run_id: str
    checkpoint: str = SOMETIMES
    """Its name. An earlier export, which lacks it, is of `final`."""
    identity: str
    iterations: int
    actor_updates: int


class Listing(Part):
    verlc_version: str
    run: RunOrigin
    files: dict[str, records.Mark]


class WeightsListing(Listing):
    """verlc-export.json, the list of an export's files"""

    export_format: Literal[1]
    kind: Literal["adapter", "model"]
    base_model: part("BaseModel", path=str | None, revision=str | None, sha256=Any)


class ExportedWeights(WeightsListing):
    """A run's exported weights"""

    path: str
    critic: str | None
    warnings: list[str]


class BundleListing(Listing):
    """provenance/bundle.json, the list of a bundle's files"""

    bundle_format: Literal[1]
    profile: str
    changed_keys: list[str]
    rows: dict[str, int]
    packages: list[str]
    not_carried: list[str]


class BundleVerdict(Part):
    """Whether a bundle can be launched"""

    path: str
    launchable: bool
    profile: str
    files: int
    """How many were verified."""
    not_carried: list[str]
    problems: list[str]
    diagnostics: list[Diagnostic]
    remaining: list[str]
    """The work that is left for the cluster."""


# ---- Looking things up


class Default(Part):
    key: str
    in_defaults: bool
    default: Any
    follows: list[str]


class AboutKey(Default):
    """What a key means"""

    kind: Literal["key"]
    profile: str
    meaning: str | None
    unit: str | None
    absence: str | None
    choices: list[Any]
    only_for: list[str]
    caveat: part("Caveat", Caveat) | None
    releases: list[str]
    history: list[part("Change", Change)]
    twin: part("Twin", profile=str, keys=list[Default], trap=str | None) | None
    other_matches: list[str]


RuleExample = part("RuleExample", command=str, files=list[part("File", File)])
AboutRule = titled(
    "what a rule finds", Rule, kind=Literal["rule"], description=str, failing=RuleExample, passing=RuleExample
)


class Profile(Part):
    id: str
    system: Literal["verl", "easyr1"]
    module: str
    repository: str | None
    commit: str | None
    wheel: str | None
    digest: str
    base: str | None
    """For a fork, the nearest release."""
    gaps: list[str]
    changed_files: list[str]


class ShownProfile(Profile):
    """A profile and its keys"""

    engines: list[str]
    entry_points: list[str]
    keys: list[part("Key", key=str, default=Any, engines=list[str])]


class ExtractedProfile(Profile):
    """The profile of a checkout or wheel"""

    path: str | None


KeyDefaults = list[part("Key", key=str, default=Any)]
_MEMBERS = {"added": list[str], "removed": list[str]}


class ProfileChanges(Part):
    """What changed between two profiles"""

    source: Profile = Field(alias="from")
    to: Profile
    added: KeyDefaults
    removed: KeyDefaults
    renamed: list[part("Renamed", from_=str, to=str, kept=bool)]
    changed: list[part("Changed", key=str, from_=Any, to=Any, engine=str | None)]
    choices: list[part("Choices", name=str, **_MEMBERS)]
    entry_points: part("EntryPoints", **_MEMBERS)


class Checkout(Part):
    checkout: str
    profile: str
    repository: str
    commit: str
    examples: list[Example]
    differences: list[part("Difference", CorpusDifference)]


class Adaptation(Part):
    key: str
    value: Any
    upstream: Any = SOMETIMES
    reason: str


_TEXTS = dict.fromkeys(("example", "profile", "repository", "commit", "script", "sha256"), str)

# A list holds the documents that a verb's options choose between.
VERBS: dict[str, Any] = {
    "lint": [
        titled("A job's faults", diagnostics=list[Fixable], inputs=list[Input]),
        titled("with --diff, the fixes", diff=str),
    ],
    "resolve": Resolved,
    "command": Command,
    "diagnose": Diagnosis,
    "init": Starter,
    "migrate": Migration,
    "translate": [ToRelease, ToRecipe],
    "diff": Comparison,
    "import": ImportReport,
    "validate": titled("A recipe's faults", valid=bool, diagnostics=list[Diagnostic]),
    "plan": JobPlan,
    "train": [titled("A finished run", RunSummary), DryRun],
    "serve-start": Server,
    "serve-status": Server,
    "serve-logs": titled("The end of the server's log", path=str, lines=list[str]),
    "serve-stop": titled("A stopped server", status=Literal["stopped"], was_running=bool),
    "data-sample": titled("Sample data", path=str, rows=int, reward_profile=str, reward_function=str),
    "data-convert": titled("Converted data", Summary, path=str, layout=Literal["verl", "easyr1"]),
    "data-check": titled("A few rows, and their scores", rows=list[TriedRow], warnings=list[str]),
    "doctor": [Installation, Qualification],
    "inspect": titled(
        "What a run did", RunSummary, checkpoints=list[CheckpointSummary], diagnoses=list[Symptom], samples=list[Sample]
    ),
    "report": titled(
        "A written report", report=str, summary=str, runs=list[str], diagnoses=list[part("Diagnosis", Symptom, run=str)]
    ),
    "export-adapter": ExportedWeights,
    "export-verl": BundleVerdict,
    "bridge-doctor": BundleVerdict,
    "explain": [AboutKey, AboutRule],
    "rules": titled("Every rule", rules=list[part("Rule", Rule)]),
    "profiles-list": titled("The bundled profiles", profiles=list[Profile]),
    "profiles-show": ShownProfile,
    "profiles-diff": ProfileChanges,
    "profiles-extract": ExtractedProfile,
    "corpus": titled("The verdicts on upstream's examples", checkouts=list[Checkout], path=str | None),
    "schema": [
        titled("The list of schemas", schemas=list[part("Entry", name=str, title=str)]),
        titled("with --out, the file", path=str),
    ],
    "lsp": titled("The command that starts the language server", argv=list[str]),
    "skill-install": titled("An installed skill", path=str, written=list[str], unchanged=list[str]),
    "completion": titled("A completion script", shell=Literal["bash", "zsh", "fish"], script=str),
    "error": titled("What any verb prints when it cannot do its work", error=Problem),
}
FILES: dict[str, Any] = {
    "bundle-manifest": BundleListing,
    "bundle-fields": titled(
        "recipe/fields.json, what became of each key of a bundle's recipe",
        report_format=Literal[1],
        to=str,
        module=str,
        fields=list[KeyReport],
        notes=list[str],
    ),
    "export-manifest": WeightsListing,
    "qualification": Qualification,
    "corpus-manifest": CorpusManifest,
    "example-provenance": titled(
        "X.example-provenance.json, where a bundled example comes from",
        provenance_format=Literal[1],
        **_TEXTS,
        adaptations=list[Adaptation],
    ),
    "profile-manifest": titled(
        "profile.json, in an extracted profile", profile_format=Literal[1], parts=list[str], gaps=dict[str, Any]
    ),
    "run-manifest": records.Manifest,
    **{f"run-{log.file.removesuffix('.jsonl')}": log for log in records.LOGS},
    "checkpoint-manifest": records.Contents,
    "checkpoint-position": records.Position,
}
TITLES = {
    "translate": "A job for another system, or a recipe; also stored as translate-report.json",
    "qualification": "qualification.json, the record of `doctor --qualify`",
    "import": "What became of every key, also stored as X.import-report.json",
    "run-manifest": "manifest.json, in a run's folder",
    **{f"run-{log.file.removesuffix('.jsonl')}": f"One line of a run's {log.file}" for log in records.LOGS},
    "checkpoint-manifest": "checkpoint.json, the list of a checkpoint's files",
    "checkpoint-position": "position.json, all of a checkpoint's state but its tensors",
    "corpus-manifest": "corpus/ID.json, the verdict on each of a release's examples",
}
"""Where a class's docstring will not do."""
