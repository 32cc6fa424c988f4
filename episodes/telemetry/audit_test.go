package telemetry

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/reprise/reprise/episodes/telemetry/otlptest"
	"github.com/reprise/reprise/internal/audit"
	"github.com/reprise/reprise/internal/redact"
	"github.com/reprise/reprise/internal/testenv"
)

// logCollector also has the exporter's warnings.
type logCollector struct {
	*otlptest.Collector
	warnings string
}

// exportTo starts a collector with a gate, and its exporter.
func exportTo(t *testing.T, protocol string, gate func(http.ResponseWriter) bool) (*AuditExporter, *logCollector) {
	c := &logCollector{Collector: otlptest.Start(t)}
	c.Gate = gate
	t.Setenv("OTEL_EXPORTER_OTLP_ENDPOINT", c.URL)
	t.Setenv("OTEL_EXPORTER_OTLP_PROTOCOL", protocol)
	t.Setenv("OTEL_LOGS_EXPORTER", "otlp")
	exporter, err := NewAuditExporter(t.Context(), func(message string, pairs ...any) { c.warnings += fmt.Sprintln(message, pairs) })
	testenv.Must(t, err)
	return exporter, c
}

func TestTheCollectorGetsEachLineOfTheLogWithItsPlaceInTheChain(t *testing.T) {
	for _, protocol := range []string{"http/protobuf", "grpc"} {
		exporter, collector := exportTo(t, protocol, nil)
		redactor, _ := redact.New([]string{"s3cret-value"}, nil)
		dir := t.TempDir()
		trail, err := audit.Open(t.Context(), audit.Config{Dir: dir, Redactor: redactor, RunID: "run-1", Sink: exporter.Send})
		testenv.Must(t, err)
		for range 80 { // Together they are more than a gRPC server takes at once.
			testenv.Must(t, trail.Append(audit.Entry{Action: "action", Parameters: "echo s3cret-value", Result: strings.Repeat("x", 60<<10)}))
		}
		testenv.Must(t, trail.Close(t.Context()))
		exporter.Close()

		var sent strings.Builder
		previous, name := "", ""
		for i, record := range collector.Records() {
			got := map[string]string{}
			for _, attribute := range record.GetAttributes() {
				if got[attribute.GetKey()] = attribute.GetValue().GetStringValue(); attribute.GetKey() == "reprise.audit.seq" {
					got["seq"] = fmt.Sprint(attribute.GetValue().GetIntValue())
				}
			}
			if got["reprise.run_id"] != "run-1" || got["seq"] != fmt.Sprint(i) || got["reprise.audit.prev"] != previous {
				t.Fatalf("%s: record %d has %v", protocol, i, got)
			}
			previous, name = got["reprise.audit.hash"], got["reprise.audit.log"]
			sent.WriteString(record.GetBody().GetStringValue() + "\n")
		}
		file, err := os.ReadFile(filepath.Join(dir, name+".jsonl"))
		if err != nil || sent.String() != string(file) || previous != trail.Head() || strings.Contains(sent.String(), "s3cret") || collector.warnings != "" {
			t.Errorf("%s: %d records are not the log's lines: %v, %s", protocol, len(collector.Records()), err, collector.warnings)
		}
	}
}

func TestAStalledCollectorCostsBoundedMemoryAndTheLossIsCounted(t *testing.T) {
	const total, size = 100, 1 << 20
	resume := make(chan struct{})
	exporter, collector := exportTo(t, "http/protobuf", func(http.ResponseWriter) bool { <-resume; return true })
	line := strings.Repeat("x", size-recordOverhead)
	for range total {
		exporter.Send(audit.Written{Line: line})
	}
	close(resume)
	testenv.Must(t, exporter.provider.Shutdown(t.Context()))
	kept := maxQueuedBytes / size
	if len(collector.Records()) != kept || !strings.Contains(collector.warnings, fmt.Sprint(total-kept, " audit records were dropped")) {
		t.Errorf("%d records came, with the warnings %q", len(collector.Records()), collector.warnings)
	}
}

func TestRecordsOutlastAnOutageButNotARefusal(t *testing.T) {
	for status, want := range map[int]int{0: 1, http.StatusBadRequest: 0} {
		failed, first := make(chan struct{}), true
		exporter, collector := exportTo(t, "http/protobuf", func(w http.ResponseWriter) bool {
			if !first {
				return true
			}
			first = false
			if close(failed); status == 0 {
				panic(http.ErrAbortHandler)
			}
			w.WriteHeader(status)
			return false
		})
		exporter.Send(audit.Written{Line: "{}"})
		<-failed
		exporter.Close()
		if len(collector.Records()) != want || strings.Contains(collector.warnings, "1 audit records were dropped") != (want == 0) {
			t.Errorf("after status %d, %d records came, with the warnings %q", status, len(collector.Records()), collector.warnings)
		}
	}
}

func TestAuditRecordsAreSentOnlyIfLogsAreAskedFor(t *testing.T) {
	const general, own = "OTEL_EXPORTER_OTLP_ENDPOINT=http://a.invalid ", "OTEL_EXPORTER_OTLP_LOGS_ENDPOINT=http://a.invalid "
	for settings, want := range map[string]string{
		general:                             "false <nil>",
		general + "OTEL_LOGS_EXPORTER=otlp": "true <nil>",
		own:                                 "true <nil>",
		own + "OTEL_LOGS_EXPORTER=none":     "false <nil>",
		own + "OTEL_SDK_DISABLED=true":      "false <nil>",
		"OTEL_EXPORTER_OTLP_LOGS_ENDPOINT=a.invalid:4317": "must be a URL",
	} {
		t.Run(settings, func(t *testing.T) {
			for setting := range strings.FieldsSeq(settings) {
				name, value, _ := strings.Cut(setting, "=")
				t.Setenv(name, value)
			}
			if got := fmt.Sprint(wantsLogs()); !strings.Contains(got, want) {
				t.Errorf("got %s, want %s", got, want)
			}
		})
	}
}
