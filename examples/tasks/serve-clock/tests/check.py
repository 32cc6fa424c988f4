from http.client import HTTPConnection


def get(path: str) -> tuple[int, str]:
    connection = HTTPConnection("127.0.0.1", 8000, timeout=60)
    connection.request("GET", path)
    response = connection.getresponse()
    return response.status, response.read().decode().strip()


for path, text in {"/0": "0:00:00", "/3599": "0:59:59", "/90061": "25:01:01"}.items():
    assert get(path) == (200, text), path
for path in ("/", "/-5", "/soon"):
    assert get(path)[0] == 400, path
