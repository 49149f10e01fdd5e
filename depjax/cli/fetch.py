"""`depjax fetch`: the only command that downloads anything."""

from typing import Annotated

import typer


def command(
    dataset: Annotated[str, typer.Argument(metavar="DATASET", help="facebook100")],
    school: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME", help="Only Caltech36, UCLA26 or Wisconsin87; may be repeated."
        ),
    ] = None,
    mirror: Annotated[
        str | None, typer.Option(metavar="URL", help="Another address that has the same files.")
    ] = None,
) -> None:
    """Show a data set's terms, download it to your cache and check its sums."""
    from depjax.base.checks import suggest
    from depjax.io import datasets

    if dataset.lower() != "facebook100":
        raise ValueError(f"there is no data set {dataset!r}{suggest(dataset, ['facebook100'])}")
    for name in school or ():
        if name not in datasets.SHA256:
            raise ValueError(
                f"--school: no sum is known for {name!r}{suggest(name, datasets.SHA256)}"
            )
    typer.echo(f"{datasets.TERMS}\n")
    names = school or datasets.SHA256
    for path in datasets.download_facebook100(names, mirror or datasets.ADDRESS):
        typer.echo(f"{path}: the sum is right")
