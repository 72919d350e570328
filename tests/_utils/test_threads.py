import threading

import torch
from threadpoolctl import OpenBLASController, ThreadpoolController

from ase_uflow._utils.threads import isolate_model_loading, limit_to_one_thread


def test_limit_to_one_thread_nests_and_restores_thread_count():
    torch.set_num_threads(2)
    try:
        with limit_to_one_thread():
            with limit_to_one_thread():
                assert torch.get_num_threads() == 1
            assert torch.get_num_threads() == 1
        assert torch.get_num_threads() == 2
    finally:
        torch.set_num_threads(1)


def test_isolate_model_loading_restores_global_state(capsys):
    random_state = torch.get_rng_state()
    with isolate_model_loading():
        print("loading")
        torch.rand(1)
        torch.set_default_dtype(torch.float64)
        torch.set_float32_matmul_precision("medium")
    assert capsys.readouterr().out == ""
    assert torch.equal(torch.get_rng_state(), random_state)
    assert torch.get_default_dtype() == torch.float32
    assert torch.get_float32_matmul_precision() == "highest"


def test_limit_to_one_thread_restores_blas_if_another_thread_leaves_last():
    has_entered, may_leave = threading.Event(), threading.Event()

    def hold_limit():
        with limit_to_one_thread():
            has_entered.set()
            may_leave.wait()

    controller = ThreadpoolController().select(user_api="blas")
    original_limits = controller.limit(limits=2)
    OpenBLASController.clear_controlling_thread()
    thread = threading.Thread(target=hold_limit)
    try:
        with limit_to_one_thread():
            thread.start()
            has_entered.wait()
        may_leave.set()
        thread.join()
        assert {library["num_threads"] for library in controller.info()} == {2}
    finally:
        may_leave.set()
        original_limits.restore_original_limits()
