"""Writers that die by a signal, and the commands that `status` prints for them."""

from killed import commands, kill_writer

from . import tree
from .checks import require
from .outcomes import carry_out
from .table import Dice, content, need, operation


def _latest_offer(world, node):
    """The daemon is told only which inode is written, so a notice may have any of its names."""
    offers = (text for path, text in commands(world.mount).items() if world.node(path) is node)
    return max((int(text.split()[-1]) for text in offers), default=0)


@operation(2, "G2", Dice.file, Dice.blob, ["at once", "after sync", "never"])
def killed_writer(world, path, blob, restored):
    node = need(world.node(path))
    need(node.kind == tree.FILE and node.data and not node.is_held)
    good, earlier = node.data, _latest_offer(world, node)
    kill_writer(world.mount.path / path, content(blob))
    node.draft = content(blob)
    node.seal()
    world.note()
    event = _latest_offer(world, node)
    require(event > earlier, "G2", f"status offers no way back for {path}")
    # A second kill leads to the content from before the first, which the model does not track.
    if restored == "never" or "again" in world.mount.notices("set-aside")[-1]["detail"]:
        return
    if restored == "after sync":
        world.settle()

    def change(model):
        damaged = tree.find(model.tree, path)
        damaged.draft = good
        damaged.seal()

    carry_out(world, ["restore", world.mount.path, "--event", event], change)
