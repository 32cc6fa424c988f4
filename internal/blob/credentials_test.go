package blob

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/reprise/reprise/internal/blob/blobtest"
)

// account is a user's AWS files, and a server whose every object holds the Authorization that asked for it.
// The server refuses the keys "expired" and "revoked", and also stands in for STS and for the instance's metadata.
type account struct {
	*testing.T
	dir, url string
	metadata atomic.Int32
	// busy and cut are the numbers of requests that are still to get a 503, and half an answer.
	busy, cut atomic.Int32
}

func newAccount(t *testing.T) *account {
	a := &account{T: t, dir: t.TempDir()}
	server := httptest.NewServer(a)
	t.Cleanup(server.Close)
	a.url = server.URL
	for _, setting := range os.Environ() {
		if name, _, _ := strings.Cut(setting, "="); strings.HasPrefix(name, "AWS_") {
			t.Setenv(name, "")
		}
	}
	t.Setenv("REPRISE_S3_INSTANCE_ROLE", "")
	t.Setenv("AWS_CONFIG_FILE", filepath.Join(a.dir, "config"))
	t.Setenv("AWS_SHARED_CREDENTIALS_FILE", filepath.Join(a.dir, "credentials"))
	t.Setenv("AWS_EC2_METADATA_SERVICE_ENDPOINT", a.url)
	t.Setenv("AWS_ENDPOINT_URL_STS", a.url)
	a.configure("")
	return a
}

func (a *account) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	signature := r.Header.Get("Authorization")
	switch {
	case a.busy.Add(-1) >= 0:
		w.WriteHeader(http.StatusServiceUnavailable)
	case a.cut.Add(-1) >= 0:
		w.Header().Set("Last-Modified", time.Now().UTC().Format(http.TimeFormat))
		w.Header().Set("Content-Length", "100")
	case strings.HasSuffix(r.URL.Path, "/gateway"):
		w.Header().Set("Content-Type", "text/html")
		w.WriteHeader(http.StatusNotFound)
		_, _ = io.WriteString(w, "<html>Not Found</html>")
	case strings.HasPrefix(r.URL.Path, "/latest/"):
		a.metadata.Add(1)
		w.Header().Set("X-Aws-Ec2-Metadata-Token-Ttl-Seconds", "60")
		if strings.HasSuffix(r.URL.Path, "/role") {
			_, _ = io.WriteString(w, `{"Code": "Success", "AccessKeyId": "instance", "SecretAccessKey": "s", "Expiration": "2100-01-01T00:00:00Z"}`)
		} else {
			_, _ = io.WriteString(w, "role")
		}
	case r.Method == http.MethodPost:
		_, _ = io.WriteString(w, "<AssumeRoleResponse><AssumeRoleResult><Credentials><AccessKeyId>assumed</AccessKeyId><SecretAccessKey>s</SecretAccessKey>"+
			"<SessionToken>t</SessionToken><Expiration>2100-01-01T00:00:00Z</Expiration></Credentials></AssumeRoleResult></AssumeRoleResponse>")
	case strings.Contains(signature, "=expired/"):
		http.Error(w, "<Error><Code>TokenRefreshRequired</Code></Error>", http.StatusBadRequest)
	case strings.Contains(signature, "=revoked/"):
		http.Error(w, "<Error><Code>InvalidAccessKeyId</Code></Error>", http.StatusForbidden)
	default:
		w.Header().Set("Last-Modified", time.Now().UTC().Format(http.TimeFormat))
		_, _ = io.WriteString(w, "signed: "+signature)
	}
}

func (a *account) write(name, text string) {
	must(a.T, os.WriteFile(filepath.Join(a.dir, name), []byte(text), 0o600))
}

func (a *account) configure(more string) {
	a.write("config", fmt.Sprintf("[default]\nregion=moon-1\nendpoint_url=%s\n%s\n", a.url, more))
}

func (a *account) wantSigned(s Store, by string) {
	a.Helper()
	if got, err := s.ReadFile(a.Context(), "key"); err != nil || !strings.Contains(string(got)+"\n", by) {
		a.Errorf("got %q, %v; want %q", got, err, by)
	}
}

func TestCredentialsComeFromTheSDKsChain(t *testing.T) {
	for name, c := range map[string]struct{ config, role, want string }{
		"none":     {want: "signed: \n"},
		"keys":     {config: "aws_access_key_id=own\naws_secret_access_key=s", want: "/moon-1/s3/"},
		"process":  {config: `credential_process=echo '{"Version": 1, "AccessKeyId": "made", "SecretAccessKey": "s"}'`, want: "=made/"},
		"role":     {config: "role_arn=arn:aws:iam::1:role/r\nsource_profile=base\n[profile base]\naws_access_key_id=own\naws_secret_access_key=s", want: "=assumed/"},
		"instance": {role: "1", want: "=instance/"},
	} {
		t.Run(name, func(t *testing.T) {
			a := newAccount(t)
			a.configure(c.config)
			t.Setenv("REPRISE_S3_INSTANCE_ROLE", c.role)
			a.wantSigned(open(t, "s3://bucket"), c.want)
			if asked := a.metadata.Load() > 0; asked != (c.role != "") {
				t.Errorf("the instance's metadata was asked: %v", asked)
			}
		})
	}
}

func TestAProviderThatFailsIsNamedAndNothingGoesAnonymously(t *testing.T) {
	for process, says := range map[string]string{"false": "credential_process", "echo {planted-secret": "not the JSON"} {
		a := newAccount(t)
		a.configure("credential_process=" + process)
		_, err := open(t, "s3://bucket").ReadFile(t.Context(), "key")
		if !errors.Is(err, ErrCredentials) || !Temporary(err) || !strings.Contains(err.Error(), says) || strings.Contains(err.Error(), "planted") {
			t.Errorf("%s: %v", process, err)
		}
	}
}

func TestRefusedCredentialsAreReadAgain(t *testing.T) {
	for key, passes := range map[string]bool{"expired": true, "revoked": false} {
		a := newAccount(t)
		a.write("credentials", blobtest.Credentials(key))
		s := open(t, "s3://bucket").(*bucket)
		_, readErr := s.ReadFile(t.Context(), "key")
		_, existsErr := s.Exists(t.Context(), "key")
		for _, err := range []error{readErr, existsErr} {
			if !errors.Is(err, ErrCredentials) || Temporary(err) != passes {
				t.Errorf("%s: %v", key, err)
			}
		}
		s.checked.Store(s.name, true)
		if _, err := s.ReadFile(t.Context(), "key"); !Temporary(err) {
			t.Errorf("%s, after it has worked: %v", key, err)
		}
		a.write("credentials", blobtest.Credentials("renewed"))
		s.credentials.loadedAt = time.Now().Add(-reloadInterval)
		a.wantSigned(s, "=renewed/")
	}
}

func TestExpiredKeysInTheEnvironmentAreGivenUpOn(t *testing.T) {
	newAccount(t)
	t.Setenv("AWS_ACCESS_KEY_ID", "expired")
	t.Setenv("AWS_SECRET_ACCESS_KEY", "s")
	s := open(t, "s3://bucket").(*bucket)
	for _, passes := range []bool{true, false} {
		if _, err := s.ReadFile(t.Context(), "key"); !errors.Is(err, ErrCredentials) || Temporary(err) != passes {
			t.Errorf("%v; want temporary %v", err, passes)
		}
		s.credentials.refusedAt = s.credentials.refusedAt.Add(-staticGrace)
	}
}
