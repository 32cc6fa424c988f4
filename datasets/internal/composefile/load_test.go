package composefile

import (
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/reprise/reprise/datasets/compose"
)

// TestMain makes the property tests short unless -rapid.checks is given, since the library compiles its schema for each file.
func TestMain(m *testing.M) {
	_ = flag.Set("rapid.checks", "20") // The command line is parsed later.
	m.Run()
}

// newTask returns a task with a Dockerfile and more files in its environment. Beside it is a file "secret", to which "link" leads.
func newTask(t *testing.T, files map[string]string) Task {
	t.Helper()
	outside, err := filepath.EvalSymlinks(t.TempDir())
	dir := filepath.Join(outside, "task", "environment")
	err = errors.Join(err, os.MkdirAll(dir, 0o755), os.WriteFile(outside+"/secret", []byte("LEAK=leaked\n"), 0o644),
		os.Symlink(outside, dir+"/link"), os.WriteFile(dir+"/Dockerfile", []byte("FROM host\n"), 0o644))
	for name, text := range files {
		err = errors.Join(err, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o644))
	}
	if err != nil {
		t.Fatal(err)
	}
	return Task{Dir: filepath.Dir(dir), Folder: "environment", CPUs: 2, Memory: 3 << 30, Env: map[string]string{"OWN": "task's"}}
}

func load(task Task, text string) (*compose.Project, error) {
	if err := os.WriteFile(filepath.Join(task.Dir, task.Folder, Name), []byte(text), 0o644); err != nil {
		return nil, err
	}
	return Load(task)
}

func same(t *testing.T, what string, got, want any) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("%s:\n got %+v\nwant %+v", what, got, want)
	}
}

func TestFileIsMergedWithHarbors(t *testing.T) {
	t.Setenv("LEAK", "leaked")
	task := newTask(t, map[string]string{".env": "DOT=dot\nOWN=loses\n", "db.env": "FILE=${DOT}\nFROM_HOST=${LEAK}\n", "Dockerfile.db": "FROM host\n"})
	project, err := load(task, `version: "3.8"
x-quick: &quick {interval: 1s, retries: 7}
services:
  main:
    depends_on: {api: {condition: service_healthy}}
    deploy: {resources: {limits: {cpus: "${CPUS}", memory: "${MEMORY}"}}}
    volumes: ["${HOST_VERIFIER_LOGS_PATH}:${ENV_VERIFIER_LOGS_PATH}", "data:/data:ro"]
    extra_hosts: ["site.test:127.0.0.1"]
  api:
    image: ${MAIN_IMAGE_NAME}
    container_name: the-api
    command: serve "a b"
    ports: ["8080:80"]
    restart: unless-stopped
    links: ["db:database"]
    healthcheck: {<<: *quick, test: curl localhost}
    networks: {default: {aliases: [www]}, back: }
    volumes: ["${HOST_AGENT_LOGS_PATH}:/logs", "./new/../conf:/conf"]
  db:
    build: {context: ., dockerfile: Dockerfile.db, args: [LEAK, V=1]}
    entrypoint: []
    env_file: [db.env, {path: missing.env, required: false}]
    environment: [LEAK, "A=${OWN}", "B=${LEAK:-none}", "C=$$HOME"]
    networks: {back: {ipv4_address: 10.5.0.2}}
  debug: {image: unused, profiles: [debug], privileged: true}
networks: {back: {ipam: {config: [{subnet: 10.5.0.0/16}]}}}
volumes: {data: }
`)
	if err != nil {
		t.Fatal(err)
	}
	main, db, api := project.Main, project.Services[0], project.Services[1]
	same(t, "the services", []any{len(project.Services), db.Name, api.Name}, []any{2, "db", "api"})
	same(t, "main", []any{main.Command, main.Image, main.Build.File, main.CPUs, main.Memory, main.DependsOn["api"]},
		[]any{compose.KeepAlive, "", "environment/Dockerfile", 2, int64(3 << 30), compose.Healthy})
	same(t, "main's mounts", main.Mounts, []compose.Mount{{Kind: compose.Volume, Source: "named-data", Target: "/data", ReadOnly: true}})
	same(t, "main's hosts", main.Hosts, []compose.Host{
		{Address: "127.0.0.1", Names: []string{"site.test"}},
		{Address: "172.30.0.2", Names: []string{"api", "the-api", "www"}}, {Address: "172.30.0.3", Names: []string{"main"}},
	})
	same(t, "api", []any{api.Build, api.Command, api.Entrypoint == nil, api.Ports, api.Restart}, []any{main.Build, []string{"serve", "a b"}, true, []int{80}, "always"})
	same(t, "api's health", api.Health, compose.Healthcheck{Test: []string{"CMD-SHELL", "curl localhost"}, Interval: time.Second, Retries: 7})
	same(t, "api's mounts", api.Mounts, []compose.Mount{
		{Kind: compose.Bind, Source: "environment/conf", Target: "/conf"}, {Kind: compose.OfMain, Source: "/logs/agent", Target: "/logs"},
	})
	same(t, "api's addresses", api.Addresses, []netip.Prefix{netip.MustParsePrefix("10.5.0.3/16"), netip.MustParsePrefix("172.30.0.2/24")})
	same(t, "db, as api sees it", api.Hosts[1], compose.Host{Address: "10.5.0.2", Names: []string{"db", "database"}})
	same(t, "db", []any{db.Entrypoint, db.Build.File, db.Build.Args}, []any{[]string{}, "environment/Dockerfile.db", map[string]string{"V": "1"}})
	same(t, "db's variables", db.Env, []string{"A=task's", "B=none", "C=$HOME", "FILE=dot", "FROM_HOST="})
	same(t, "db's granted variables", db.Granted(map[string]string{"LEAK": "x"}), []string{"B=x", "FROM_HOST=x", "LEAK=x"})
	if text, _ := json.Marshal(project); strings.Contains(string(text), "leaked") || strings.Contains(string(text), task.Dir) {
		t.Errorf("the project names something of the host's: %s", text)
	}
}

func TestWhatCannotBeHonouredIsRefusedByName(t *testing.T) {
	task := newTask(t, nil)
	for setting, want := range map[string]string{
		"privileged: true":                                "services.main.privileged (environment/docker-compose.yaml:3)",
		"cap_add: [NET_ADMIN]":                            "the capability NET_ADMIN",
		"read_only: true":                                 "services.main.read_only",
		"network_mode: host":                              "the network mode host",
		"pid: host":                                       "services.main.pid",
		"devices: [/dev/kvm]":                             "services.main.devices",
		"gpus: all":                                       "a GPU",
		"scale: 2":                                        "one replica",
		"platform: linux/mips":                            "the platform linux/mips",
		"volumes: ['/etc:/host']":                         "the host's /etc",
		"volumes: ['~/.ssh:/keys']":                       "the host's ",
		"volumes: ['../../secret:/s']":                    "/secret",
		"volumes: ['./link/secret:/s']":                   "the host's environment/link/secret",
		"volumes: ['./link/missing:/s']":                  "the host's environment/link/missing",
		"volumes: ['../tests:/t']":                        "its tests or its solution",
		"volumes: ['..:/t']":                              "its tests or its solution",
		"volumes: ['.:/proc/x']":                          "a mount on /proc/x",
		"env_file: ../../secret":                          "outside its folder",
		"env_file: link/secret":                           "outside its folder",
		"label_file: ../../secret":                        "services.main.label_file",
		"extends: {file: ../../secret, service: x}":       "services.main.extends.file",
		"build: ../..":                                    "outside its folder",
		"build: {dockerfile: link/secret}":                "outside its folder",
		"build: https://example.invalid/x.git":            "the build context https://",
		"build: {additional_contexts: {a: /etc}}":         "build.additional_contexts",
		"secrets: [s]\nsecrets: {s: {file: /etc/passwd}}": "the host's /etc/passwd",
		"secrets: [s]\nsecrets: {s: {environment: HOME}}": "not a file",
		"image: a\ninclude: [../../secret]":               "Compose's include (environment/docker-compose.yaml:4)",
		"volumes: ['vol:/v']\nvolumes: {vol: {driver_opts: {o: bind, device: /etc}}}": "a driver's options",
		"networks: [n]\nnetworks: {n: {external: true}}":                              "not a bridge of its own",
	} {
		_, err := load(task, "services:\n  main:\n    "+setting+"\n")
		if !errors.As(err, new(Unsupported)) || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want a refusal with %q", setting, err, want)
		}
	}
}

func TestMistakesNameTheirLine(t *testing.T) {
	task := newTask(t, nil)
	for text, want := range map[string]string{
		"services:\n  a: {image: x}\n  b: [":                  ":3: did not find",
		"services:\n  a: {image: x}\n  a: {image: y}":         `:3: mapping key "a" already defined`,
		"services:\n  a: 5":                                   ":2: a mapping is expected",
		"services:\n  a: {image: x}\n  b: {imag: x}":          ":3: services.b additional properties 'imag'",
		"services:\n  a: {image: x}\n  b: {command: x}":       `:3: service "b" has neither an image nor a build`,
		"services:\n  a:\n    image: x\n    depends_on: [b]":  `:2: service "a" depends on undefined service "b"`,
		"services:\n  a:\n    image: ${NEEDED:?name it}":      ":3: error while interpolating services.a.image: required variable NEEDED",
		"services:\n  a:\n    image: x\n    build: ./missing": ":4: environment/missing/Dockerfile: no such file",
		"services:\n  main: {depends_on: [main]}":             "cycle",
		"services:\n  ..: {image: x}":                         `:2: ".." cannot be the name of a host`,
		strings.Repeat("# long\n", 40_000):                    "larger than the limit",
	} {
		_, err := load(task, text)
		if err == nil || errors.As(err, new(Unsupported)) || !strings.HasPrefix(err.Error(), "environment/"+Name) || !strings.Contains(err.Error(), want) {
			t.Errorf("%.80q: got %v, want an error with %q", text, err, want)
		}
	}
}

func TestServicesFindExactlyThoseOnTheirNetworks(t *testing.T) {
	task := newTask(t, nil)
	rapid.Check(t, func(t *rapid.T) {
		networks := rapid.SliceOfN(rapid.SliceOfNDistinct(rapid.SampledFrom([]string{"a", "b", "c"}), 1, 3, rapid.ID), 2, 4).Draw(t, "networks")
		names, text := []string{compose.Main, "s1", "s2", "s3"}, "networks: {a: , b: , c: }\nservices:\n"
		for i, own := range networks {
			text += fmt.Sprintf("  %s: {image: x, networks: [%s]}\n", names[i], strings.Join(own, ", "))
		}
		project, err := load(task, text)
		if err != nil {
			t.Fatal(err)
		}
		for i, from := range project.All() {
			for j, to := range project.All() {
				reached := slices.ContainsFunc(from.Hosts, func(host compose.Host) bool {
					address := netip.MustParseAddr(host.Address)
					return host.Names[0] == to.Name && slices.ContainsFunc(from.Addresses, func(own netip.Prefix) bool {
						return own.Contains(address) && (own.Addr() == address) == (i == j) && slices.Contains(to.Addresses, netip.PrefixFrom(address, own.Bits()))
					})
				})
				if shares := slices.ContainsFunc(networks[i], func(n string) bool { return slices.Contains(networks[j], n) }); reached != shares {
					t.Fatalf("%s reaches %s: %v, in\n%s", from.Name, to.Name, reached, text)
				}
			}
		}
	})
}

func TestAnyValueIsReadOrRefused(t *testing.T) {
	task := newTask(t, nil)
	keys := slices.Concat(honoured, []string{"extends"})
	values := strings.Split(`null|5|-1|true|x|""|[]|{}|[x]|[5]|[null]|[[x]]|{x: }|{x: 5}|{x: {y: z}}|[{}]|[{target: 5}]|["a:b:c:d"]|"${"|{test: []}|service:s`, "|")
	rapid.Check(t, func(t *rapid.T) {
		text := fmt.Sprintf("services:\n  s:\n    image: x\n---\nservices:\n  s:\n    %s: %s\n", rapid.SampledFrom(keys).Draw(t, "key"), rapid.SampledFrom(values).Draw(t, "value"))
		if project, err := load(task, text); (project == nil) == (err == nil) || err != nil && !strings.Contains(err.Error(), "environment/") {
			t.Fatalf("got %v and %v for\n%s", project, err, text)
		}
	})
}
