"""fastseg's benchmarks: the asv suite, the race against its peers and the sweep for cliffs.

asv imports every module of this package and of its regular subpackages. `libraries`, `race` and
`sweep` have no `__init__.py`, so that asv passes over them and needs none of the peers.
"""
