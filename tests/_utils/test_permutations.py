from ase_uflow._utils.permutations import enumerate_tied_permutations


def test_enumerate_tied_permutations_permutes_only_ties():
    orderings = enumerate_tied_permutations("aAbcC", str.lower, 10)
    assert list(map("".join, orderings)) == ["aAbcC", "aAbCc", "AabcC", "AabCc"]


def test_enumerate_tied_permutations_stops_at_max_count():
    assert len(enumerate_tied_permutations(range(30), lambda _: 0, 24)) == 24
