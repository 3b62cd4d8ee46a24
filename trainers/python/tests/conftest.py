"""The devices that tests run on."""

import pytest
import warpstore


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    if request.param == "cuda" and warpstore.Table(1).device == "cpu":
        pytest.skip("there is no GPU")
    return request.param
