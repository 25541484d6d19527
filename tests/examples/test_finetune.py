from rltools_py.examples import finetune


def test_unfreezing_improves_on_the_head_alone():
    _, head_only, unfrozen = finetune.main()
    assert unfrozen < head_only / 2
