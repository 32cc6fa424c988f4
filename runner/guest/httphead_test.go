package guest

import (
	"bufio"
	"fmt"
	"io"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func TestProxyRequestsAreRoutedByTheirTarget(t *testing.T) {
	for line, want := range map[string]string{
		"GET http://App.Test./a?b HTTP/1.1":       "app.test 80 GET /a?b HTTP/1.1",
		"POST http://me:pw@app:8080?q HTTP/1.0":   "app 8080 POST /?q HTTP/1.0",
		"GET http://[::1]:81 HTTP/1.1":            "::1 81 GET / HTTP/1.1",
		"GET http://far.test/x@app/ HTTP/1.1":     "far.test 80 GET /x@app/ HTTP/1.1",
		"CONNECT my_db:5432 HTTP/1.1":             "my_db 5432",
		"CONNECT app HTTP/1.1":                    "",
		"GET /path HTTP/1.1":                      "",
		"GET https://app/ HTTP/1.1":               "",
		"GET http://app:123456789/ HTTP/1.1":      "",
		"GET http://app/ HTTP/1.1 and more words": "",
	} {
		request, _ := readProxyRequest(bufio.NewReader(strings.NewReader(line + "\r\nProxy-Authorization: secret\r\n\r\n")))
		got := strings.TrimSpace(request.host + " " + request.port)
		if request.isPlain() {
			got += " " + strings.TrimSuffix(string(request.forServer()), "\r\nConnection: close\r\n\r\n")
		}
		if got != want {
			t.Errorf("%s: got %q, want %q", line, got, want)
		}
	}
}

func TestReadingARequestLosesNoByte(t *testing.T) {
	pieces := rapid.OneOf(rapid.String(), rapid.SampledFrom([]string{
		"GET http://a/ HTTP/1.1\r\n", "CONNECT a:1 HTTP/1.1\n", "Content-Length: 3\r\n", "\r\n", "\n", strings.Repeat("x", maxHead/2),
	}))
	rapid.Check(t, func(t *rapid.T) {
		text := strings.Join(rapid.SliceOfN(pieces, 0, 8).Draw(t, "pieces"), "")
		source := bufio.NewReader(strings.NewReader(text))
		request, _ := readProxyRequest(source)
		rest, _ := io.ReadAll(source)
		if got := string(request.bytes()) + string(rest); got != text {
			t.Fatalf("got %.100q", got)
		}
		if request.isPlain() && !strings.HasSuffix(string(request.forServer()), "\n") {
			t.Fatal("the request for the server has no end")
		}
	})
}

func TestALocalResponseEndsItsConnection(t *testing.T) {
	var head strings.Builder
	source := bufio.NewReader(strings.NewReader("HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 200 OK\r\nconnection: keep-alive\r\nA: b\r\n\r\nbody"))
	copyResponseHead(&head, source)
	if want := "HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 200 OK\r\nA: b\r\nConnection: close\r\n\r\n"; head.String() != want {
		t.Errorf("got %q, want %q", head.String(), want)
	}
}

func TestHostsAreSearchedAsTheResolverDoes(t *testing.T) {
	const hosts = "# 10.0.0.1 app\n127.0.0.1\tother  APP. # comment\r\nbad app\n::1 app\n10.0.0.2 # app\n10.0.0.3 apple\n"
	if got := fmt.Sprint(searchHosts(strings.NewReader(hosts), "app")); got != "[127.0.0.1 ::1]" {
		t.Errorf("got %s", got)
	}
}
