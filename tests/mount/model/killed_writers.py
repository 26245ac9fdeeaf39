"""Writers that die by a signal, and the commands that `status` prints for them."""

from killed import commands, kill_writer

from . import tree
from .checks import require
from .outcomes import carry_out
from .table import Dice, content, need, operation


def _commands_for(world, node):
    """The daemon is told only which inode is written, so a notice may have any of its names."""
    return {text for path, text in commands(world.mount).items() if world.node(path) is node}


@operation(2, "G2", Dice.file, Dice.blob, ["at once", "after sync", "never"])
def killed_writer(world, path, blob, restored):
    node = need(world.node(path))
    need(node.kind == tree.FILE and node.data and not node.is_held)
    good, earlier = node.data, _commands_for(world, node)
    kill_writer(world.mount.path / path, content(blob))
    node.draft = content(blob)
    node.seal()
    world.note()
    offered = _commands_for(world, node) - earlier
    require(len(offered) == 1, "G2", f"status offers {offered or 'no way back'} for {path}")
    (command,) = offered
    # A second kill leads to the content from before the first, which the model does not track.
    if restored == "never" or "again" in world.mount.notices("set-aside")[-1]["detail"]:
        return
    if restored == "after sync":
        world.settle()

    def change(model):
        damaged = tree.find(model.tree, path)
        damaged.draft = good
        damaged.seal()

    carry_out(world, ["restore", world.mount.path, "--event", command.split()[-1]], change)
