"""The commands that look at an app's models and move them."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ..options import App, Bootstrap, Config

if TYPE_CHECKING:
    from ...settings import Settings

models = typer.Typer(help="Look at and move the models of an app, running or stopped.", rich_markup_mode=None)

_KEY_HELP = "The model's key, or - for the model of the records without one."
OptionalKey = Annotated[str | None, typer.Argument(metavar="[KEY]", help=_KEY_HELP)]
Partition = Annotated[int | None, typer.Option(min=0, metavar="N", help="Only this partition.")]
Everything = Annotated[bool, typer.Option("--all", help="Every key.")]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask first.")]


def _settings(bootstrap: str | None, app: str | None, config: Path | None) -> Settings:
    from ...settings import load_settings

    return load_settings(config, bootstrap=bootstrap, app=app)


def _check_one_of(key: str | None, everything: bool) -> None:
    if (key is None) != everything:
        raise typer.BadParameter("give either a KEY or --all")


@models.command("list")
def list_(
    bootstrap: Bootstrap = None,
    app: App = None,
    config: Config = None,
    as_json: Annotated[bool, typer.Option("--json", help="One object a line, in place of the table.")] = False,
) -> None:
    """List the models."""
    from ..handlers.models import list_models

    list_models(_settings(bootstrap, app, config), as_json)


@models.command()
def show(
    key: Annotated[str, typer.Argument(help=_KEY_HELP)],
    partition: Partition = None,
    bootstrap: Bootstrap = None,
    app: App = None,
    config: Config = None,
) -> None:
    """Print a model's parameters, features, classes and memory, as JSON."""
    from ..handlers.models import show_model

    show_model(_settings(bootstrap, app, config), key, partition)


@models.command()
def export(
    output: Annotated[Path, typer.Option("--output", "-o", metavar="FILE", help="Where to write.")],
    key: OptionalKey = None,
    everything: Everything = False,
    partition: Partition = None,
    bootstrap: Bootstrap = None,
    app: App = None,
    config: Config = None,
) -> None:
    """Save one model for Python or another key, or all of them for another app."""
    from ..handlers.models import export_all, export_model

    _check_one_of(key, everything)
    if not output.parent.is_dir():
        raise typer.BadParameter(f"there is no folder {output.parent}", param_hint="--output")
    if key is not None:
        export_model(_settings(bootstrap, app, config), key, partition, output)
    elif partition is None:
        export_all(_settings(bootstrap, app, config), output)
    else:
        raise typer.BadParameter("--all exports every partition", param_hint="--partition")


@models.command("import")
def import_(
    file: Annotated[Path, typer.Argument(help="From `models export`, `evaluate --save` or a learner's `save`.")],
    key: Annotated[str | None, typer.Option(metavar="K", help="The key for a file of one model.")] = None,
    partition: Partition = None,
    yes: Yes = False,
    bootstrap: Bootstrap = None,
    app: App = None,
    config: Config = None,
) -> None:
    """Give a key a saved model, or an app all of another's."""
    from ..handlers.models import import_file

    import_file(_settings(bootstrap, app, config), file, key, partition, yes)


@models.command()
def reset(
    key: OptionalKey = None,
    everything: Everything = False,
    partition: Partition = None,
    yes: Yes = False,
    bootstrap: Bootstrap = None,
    app: App = None,
    config: Config = None,
) -> None:
    """Wipe a model and its held rows. KEY may be a pattern such as shop-*. A key starts afresh, as its route says."""
    from ..handlers.models import reset as reset_models

    _check_one_of(key, everything)
    reset_models(_settings(bootstrap, app, config), key, partition, yes)


@models.command()
def erase(
    feature: Annotated[str, typer.Argument(help="The feature that names the entity, such as card.")],
    value: Annotated[str, typer.Argument(help="The entity's value of it.")],
    yes: Yes = False,
    bootstrap: Bootstrap = None,
    app: App = None,
    config: Config = None,
) -> None:
    """Erase one entity's profile and held rows from every model."""
    from ..handlers.models import erase as erase_entity

    erase_entity(_settings(bootstrap, app, config), feature, value, yes)
