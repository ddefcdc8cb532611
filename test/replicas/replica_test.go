//go:build linux

package replicas

import (
	"context"
	"encoding/json"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/protobuf/encoding/protojson"

	v1 "teardown.dev/teardown/gen/teardown/v1"
)

// replica is one teardownd process.
type replica struct {
	v1.TeardownServiceClient
	t          *testing.T
	cmd        *exec.Cmd
	logFile    string
	HTTP, GRPC string
	// kill ends the process, and the calls to it.
	kill func()
}

// command has an empty environment, so it finds no cluster but those it is given.
func command(t *testing.T, program string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(t.Context(), filepath.Join(binaries, program), args...)
	cmd.Env = []string{"XDG_STATE_HOME=" + t.TempDir()}
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	return cmd
}

// startReplica returns once the server is ready.
func startReplica(t *testing.T, flags ...[]string) *replica {
	t.Helper()
	r := &replica{t: t, logFile: filepath.Join(t.TempDir(), "log")}
	args := append(slices.Concat(flags...), "--http-addr", "127.0.0.1:0", "--grpc-addr", "127.0.0.1:0")
	r.cmd = command(t, "teardownd", args...)
	log := must(os.Create(r.logFile))(t)
	r.cmd.Stderr = log
	require.NoError(t, r.cmd.Start())
	require.NoError(t, log.Close())
	r.kill = sync.OnceFunc(func() {
		// It may have exited already, and how it did is of no interest.
		_ = r.cmd.Process.Kill()
		_ = r.cmd.Wait()
	})
	t.Cleanup(func() {
		r.kill()
		if t.Failed() {
			text := r.log()
			t.Logf("the log of %s ends:\n%s", r.GRPC, text[max(0, len(text)-3000):])
		}
	})
	await(t, "the server to listen", func() bool {
		require.NotContains(t, r.log(), "Error: ")
		line := regexp.MustCompile(`.*"msg":"listening".*`).FindString(r.log())
		return json.Unmarshal([]byte(line), r) == nil
	})
	conn := must(grpc.NewClient(r.GRPC, grpc.WithTransportCredentials(insecure.NewCredentials())))(t)
	t.Cleanup(func() { require.NoError(t, conn.Close()) })
	r.TeardownServiceClient = v1.NewTeardownServiceClient(conn)
	r.awaitReadiness(http.StatusOK)
	return r
}

func (r *replica) log() string { return string(must(os.ReadFile(r.logFile))(r.t)) }

func (r *replica) signal(signal syscall.Signal) { require.NoError(r.t, r.cmd.Process.Signal(signal)) }

// rest makes a call. Headers are pairs of a name and a value.
func (r *replica) rest(method, path, body string, headers ...string) (int, string) {
	r.t.Helper()
	request := must(http.NewRequestWithContext(r.t.Context(), method, "http://"+r.HTTP+path, strings.NewReader(body)))(r.t)
	for pair := range slices.Chunk(headers, 2) {
		request.Header.Add(pair[0], pair[1])
	}
	response, err := http.DefaultClient.Do(request)
	require.NoError(r.t, err)
	defer func() { require.NoError(r.t, response.Body.Close()) }()
	return response.StatusCode, string(must(io.ReadAll(response.Body))(r.t))
}

func (r *replica) awaitReadiness(want int) (body string) {
	r.t.Helper()
	await(r.t, "/readyz to give "+strconv.Itoa(want), func() bool {
		var code int
		code, body = r.rest(http.MethodGet, "/readyz", "")
		return code == want
	})
	return body
}

// running is how many jobs the replica says that it runs.
func (r *replica) running() int {
	_, metrics := r.rest(http.MethodGet, "/metrics", "")
	return must(strconv.Atoi(regexp.MustCompile(`\nteardown_jobs_running (\d+)`).FindStringSubmatch(metrics)[1]))(r.t)
}

func (r *replica) requireEnd(ctx context.Context, id string, want v1.Job_State) *v1.Job {
	r.t.Helper()
	job := must(r.WaitJob(ctx, &v1.WaitJobRequest{Id: id, Timeout: "5m"}))(r.t)
	require.Equal(r.t, want.String(), job.GetState().String(), protojson.Format(job))
	return job
}

func (r *replica) awaitAsked(ctx context.Context, id string) {
	r.t.Helper()
	await(r.t, "every DELETE of "+id, func() bool {
		job, _ := r.GetJob(ctx, &v1.GetJobRequest{Id: id})
		return job.GetAllAsked()
	})
}

// follow hands over a job's events after a sequence, until the stream ends.
func (r *replica) follow(ctx context.Context, id string, after int64, each func(*v1.Event)) error {
	stream, err := r.WatchEvents(ctx, &v1.WatchEventsRequest{Id: id, AfterSequence: after})
	for err == nil {
		var event *v1.Event
		event, err = stream.Recv()
		if err == nil {
			each(event)
		}
	}
	if err == io.EOF { //nolint:errorlint // Recv gives it unwrapped.
		return nil
	}
	return err
}

func (r *replica) events(ctx context.Context, id string, after int64) (all []*v1.Event) {
	r.t.Helper()
	require.NoError(r.t, r.follow(ctx, id, after, func(event *v1.Event) { all = append(all, event) }))
	return all
}
