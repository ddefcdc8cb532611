package main

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"syscall"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/encoding/protojson"

	v1 "teardown.dev/teardown/gen/teardown/v1"
)

// server is a teardownd process, and its clients.
type server struct {
	HTTP, GRPC string
	// ctx carries the token.
	ctx    context.Context
	token  string
	cmd    *exec.Cmd
	conn   *grpc.ClientConn
	client v1.TeardownServiceClient
	web    *http.Client
}

func (l *lab) startServer(args ...string) (*server, error) {
	s := &server{token: l.cluster.Token, web: &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: 64}}}
	s.ctx = metadata.AppendToOutgoingContext(l.ctx, "authorization", "Bearer "+s.token)
	args = append(args, "--kubeconfig", l.cluster.Kubeconfig, "--http-addr", "127.0.0.1:0", "--grpc-addr", "127.0.0.1:0")
	s.cmd = l.command(l.ctx, "teardownd", args...)
	log, err := s.cmd.StderrPipe()
	if err == nil {
		err = s.cmd.Start()
	}
	if err != nil {
		return nil, err
	}
	lines := bufio.NewScanner(log)
	for s.GRPC == "" {
		if !lines.Scan() || json.Unmarshal(lines.Bytes(), s) != nil {
			return s, fmt.Errorf("teardownd did not start: %s", lines.Text())
		}
	}
	go func() { _, _ = io.Copy(io.Discard, log) }() // It ends with the process.
	s.conn, err = grpc.NewClient(s.GRPC, grpc.WithTransportCredentials(insecure.NewCredentials()))
	s.client = v1.NewTeardownServiceClient(s.conn)
	return s, err
}

func (s *server) stop() error {
	if s == nil {
		return nil
	}
	var err error
	if s.conn != nil {
		err = s.conn.Close()
	}
	return errors.Join(err, s.cmd.Process.Signal(syscall.SIGTERM), s.cmd.Wait())
}

// memory returns a figure of the process in MiB: VmRSS now, or VmHWM at its peak.
func (s *server) memory(field string) string {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", s.cmd.Process.Pid))
	m := regexp.MustCompile(field + `:\s+(\d+) kB`).FindSubmatch(status)
	if m == nil {
		return "unknown"
	}
	kB, _ := strconv.Atoi(string(m[1]))
	return fmt.Sprint(kB>>10, " MiB")
}

func (s *server) submit(spec *v1.Spec) (string, error) {
	job, err := s.client.CreateJob(s.ctx, &v1.CreateJobRequest{Spec: spec})
	return job.GetId(), err
}

func (s *server) wait(id string) error {
	job, err := s.client.WaitJob(s.ctx, &v1.WaitJobRequest{Id: id, Timeout: "30m"})
	return errors.Join(err, succeeded(job))
}

func succeeded(job *v1.Job) error {
	if job.GetState() != v1.Job_SUCCEEDED {
		return fmt.Errorf("the job is %s: %s", job.GetState(), job.GetMessage())
	}
	return nil
}

func (s *server) overGRPC(spec *v1.Spec) error {
	id, err := s.submit(spec)
	if err != nil {
		return err
	}
	return s.wait(id)
}

func (s *server) overREST(spec *v1.Spec) error {
	body, err := protojson.Marshal(spec)
	if err != nil {
		return err
	}
	job := &v1.Job{}
	body, err = s.call(http.MethodPost, "/v1/jobs", body)
	if err == nil {
		err = protojson.Unmarshal(body, job)
	}
	if err != nil {
		return err
	}
	body, err = s.call(http.MethodGet, "/v1/jobs/"+job.GetId()+":wait?timeout=30m", nil)
	if err != nil {
		return err
	}
	return errors.Join(protojson.Unmarshal(body, job), succeeded(job))
}

func (s *server) call(method, path string, body []byte) ([]byte, error) {
	request, err := http.NewRequestWithContext(s.ctx, method, "http://"+s.HTTP+path, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Header.Set("Authorization", "Bearer "+s.token)
	response, err := s.web.Do(request)
	if err != nil {
		return nil, err
	}
	answer, err := io.ReadAll(response.Body)
	if response.StatusCode != http.StatusOK {
		err = fmt.Errorf("%s %s: %s: %s", method, path, response.Status, answer)
	}
	return answer, errors.Join(err, response.Body.Close())
}
