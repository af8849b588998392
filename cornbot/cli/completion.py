"""`cornbot completion`: print a shell's completion script."""

import click


@click.command("completion")
@click.argument("shell", type=click.Choice(["bash", "fish", "zsh"], case_sensitive=False))
@click.pass_context
def command(context: click.Context, shell: str) -> None:
    """Print the script that makes Tab complete cornbot's commands.

    \b
    bash: cornbot completion bash >> ~/.bashrc
    zsh:  cornbot completion zsh >> ~/.zshrc
    fish: cornbot completion fish > ~/.config/fish/completions/cornbot.fish
    """
    from click.shell_completion import BashComplete, FishComplete, ZshComplete

    kind = {"bash": BashComplete, "fish": FishComplete, "zsh": ZshComplete}[shell]
    click.echo(kind(context.find_root().command, {}, "cornbot", "_CORNBOT_COMPLETE").source())
