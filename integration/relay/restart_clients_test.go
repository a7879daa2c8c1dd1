//go:build clients

package relay

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/cellproxy/cellproxy/internal/dev/harness"
	"github.com/cellproxy/cellproxy/internal/dev/testredis"
	"github.com/cellproxy/cellproxy/proxy"
)

// A restartRun is one program's way to a Redis that will be restarted.
type restartRun struct {
	server *testredis.Server
	policy string // or "direct", for no proxy
	url    string
}

// onEveryWay runs test directly on a Redis, and through a proxy under each policy.
func onEveryWay(t *testing.T, password string, test func(*testing.T, restartRun)) {
	for _, policy := range []string{"direct", "error", "allow", "deny", "local"} {
		t.Run(policy, func(t *testing.T) {
			t.Parallel()
			run := restartRun{server: testredis.Start(t, "--appendonly", "yes", "--appendfsync", "always"), policy: policy}
			addr := run.server.Addr
			if policy != "direct" {
				addr = harness.StartProxy(t, proxy.Config{Upstream: addr, OnOutage: policy}).Address
			}
			run.url = "redis://" + addr
			if password != "" {
				run.url = "redis://default:" + password + "@" + addr + "/3"
			}
			test(t, run)
		})
	}
}

func (r restartRun) restart(t *testing.T) {
	r.server.Kill(t)
	time.Sleep(2 * time.Second)
	r.server.Restart(t)
}

func (r restartRun) program(args ...string) *exec.Cmd {
	cmd := exec.Command(args[0], args[1:]...)
	cmd.Dir = "testdata/restart"
	cmd.Env = append(cmd.Environ(), "REDIS_URL="+r.url, "PYTHONDONTWRITEBYTECODE=1", "NODE_PATH="+os.Getenv("NODE_PATH")+":/usr/share/nodejs")
	return cmd
}

// start runs a program until the test ends, and returns what it prints.
func (r restartRun) start(t *testing.T, args ...string) *harness.Logs {
	cmd, output := r.program(args...), new(harness.Logs)
	cmd.Stdout, cmd.Stderr = output, output
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		_ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) // its children too
		_ = cmd.Wait()
		if t.Failed() {
			t.Logf("it printed:\n%s", output)
		}
	})
	return output
}

func awaitOutput(t *testing.T, output *harness.Logs, text string) {
	t.Helper()
	harness.Eventually(t, "the program prints "+text, func() bool { return strings.Contains(output.String(), text) })
}

func TestClientsThatRunJobsSurviveARestart(t *testing.T) {
	workers := []struct {
		library, idle string
		command       func(url string) []string
	}{
		{"rq", "Result is kept", func(url string) []string { return []string{"rq", "worker", "--url", url} }},
		{"celery", "ran before", func(string) []string {
			return []string{"/usr/bin/python3", "-m", "celery", "--app", "jobs", "worker", "--concurrency", "1"}
		}},
	}
	for _, worker := range workers {
		t.Run(worker.library, func(t *testing.T) {
			onEveryWay(t, "", func(t *testing.T, run restartRun) {
				output := run.start(t, worker.command(run.url)...)
				runJob := func(name string) {
					if out, err := run.program("/usr/bin/python3", "jobs.py", worker.library, name).CombinedOutput(); err != nil {
						t.Fatalf("queueing a job: %v: %s", err, out)
					}
					awaitOutput(t, output, "ran "+name)
				}
				runJob("before")
				// Even directly, a worker may not survive a restart in the middle of a job.
				awaitOutput(t, output, worker.idle)
				time.Sleep(time.Second)
				run.restart(t)
				runJob("after")
			})
		})
	}
}

// Debian has no ioredis, so that is run only if NODE_PATH has it.
func TestClientsInNodeSurviveARestart(t *testing.T) {
	libraries := []string{"node-redis"}
	if exec.Command("node", "-e", `require.resolve("ioredis")`).Run() == nil {
		libraries = append(libraries, "ioredis")
	}
	for _, library := range libraries {
		test := func(t *testing.T, run restartRun) { testNodeAcrossARestart(t, run, library) }
		t.Run(library, func(t *testing.T) { onEveryWay(t, "", test) })
		t.Run(library+" with a password and a database", func(t *testing.T) { onEveryWay(t, "any", test) })
	}
}

func testNodeAcrossARestart(t *testing.T, run restartRun, library string) {
	command := "CL.THROTTLE user 1000 1000 1"
	if run.policy == "direct" {
		command = "INCR user"
	}
	output := run.start(t, append([]string{"node", "calls.js", library, run.url}, strings.Fields(command)...)...)
	awaitOutput(t, output, "ready")
	run.restart(t)
	publisher := harness.Dial(t, run.server.Addr)
	harness.Eventually(t, "the subscriber is back", func() bool { return publisher.Do("PUBLISH", "news", "stop") == "1" })
	awaitOutput(t, output, "totals")

	var failedGets, failedThrottles, connections int
	_, totals, _ := strings.Cut(output.String(), "totals")
	if _, err := fmt.Sscan(totals, &failedGets, &failedThrottles, &connections); err != nil {
		t.Fatal(err)
	}
	t.Logf("%d GETs and %d throttles failed, over %d connections", failedGets, failedThrottles, connections)
	// About 400 of each are sent while Redis is away. Those in flight at the kill fail on any path.
	const inFlight, storm = 40, 100
	// A policy that answers throttles cannot keep them waiting behind a GET.
	getsWait := run.policy == "direct" || run.policy == "error"
	if failedThrottles > inFlight || getsWait && failedGets > inFlight || connections > storm {
		t.Error("that is too many")
	}
}
