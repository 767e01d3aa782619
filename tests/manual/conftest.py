import pytest


def pytest_addoption(parser):
    parser.addoption(
        "--refresh", action="store_true", help="write what the examples print into their files"
    )


@pytest.fixture
def refresh(request):
    return request.config.getoption("--refresh")
