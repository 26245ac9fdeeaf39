"""Seeded runs that draw from all features at once, and compare a real mount with a model.

tree, clones    the model: what the manual says that a volume holds
world, checks   a real volume beside its model, and the guarantees that tie the two together
outcomes        what a command says, against what it has done
table           the table of operations, and the dice that draw their arguments
posix, commands, history, outsiders, races, faults, killed_writers    the operations
runs, soak      playing, replaying and shrinking a run; the program behind tools/soak
"""
