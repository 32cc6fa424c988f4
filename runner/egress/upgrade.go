package egress

import (
	"errors"
	"fmt"
	"io"
	"net/http"
)

// keepUpgrade lets an outbound request ask for the protocol that the guest's did. It is for TLS that the proxy
// has ended only because of the recorded downloads, and that would otherwise have passed unread.
func keepUpgrade(out, r *http.Request) {
	out.Header.Set("Connection", "Upgrade")
	out.Header.Set("Upgrade", r.Header.Get("Upgrade"))
}

// copyUpgraded is copyResponse for a request that asked for another protocol. If the server agrees, it
// copies both ways until either side ends.
func copyUpgraded(w http.ResponseWriter, resp *http.Response) error {
	server, switched := resp.Body.(io.ReadWriteCloser)
	if resp.StatusCode != http.StatusSwitchingProtocols || !switched {
		return copyResponse(w, resp)
	}
	conn, buffered, err := http.NewResponseController(w).Hijack()
	if err != nil {
		return err
	}
	_, _ = fmt.Fprintf(buffered, "HTTP/1.1 %s\r\n", resp.Status) // Flush reports a failure.
	_ = resp.Header.Write(buffered)
	_, _ = buffered.WriteString("\r\n")
	if err := buffered.Flush(); err != nil {
		return errors.Join(err, conn.Close())
	}
	sent := make(chan struct{})
	go func() {
		defer close(sent)
		_, _ = io.Copy(server, buffered.Reader)
		_ = server.Close()
	}()
	_, _ = io.Copy(conn, server)
	_ = conn.Close()
	<-sent
	return nil
}
