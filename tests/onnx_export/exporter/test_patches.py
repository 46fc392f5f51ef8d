from concurrent.futures import ThreadPoolExecutor, wait

import torch

from onnx_export.exporter.capture.patches import replacing_affine_grid


def test_a_second_thread_waits_and_torch_gets_its_own_function_back():
    original = torch.affine_grid_generator

    def patch_too():
        with replacing_affine_grid(max):
            return torch.affine_grid_generator

    with ThreadPoolExecutor(1) as pool:
        with replacing_affine_grid(min):
            second = pool.submit(patch_too)
            assert not wait([second], timeout=0.2).done
        assert second.result() is max
    assert torch.affine_grid_generator is original
