// Command resume deletes a Namespace through teardownd, and prints the job's
// events. If the stream breaks, it carries on from the last event that it saw.
// It fails unless the Namespace is gone and nothing was kept.
//
//	TEARDOWN_TOKEN=… go run ./examples/resume -server localhost:9090 -ca ca.crt pr-1234
package main

import (
	"context"
	"crypto/rand"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"os"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	v1 "teardown.dev/teardown/gen/teardown/v1"
)

func main() {
	server := flag.String("server", "localhost:9090", "teardownd's gRPC address")
	ca := flag.String("ca", "ca.crt", "the authority of its certificate")
	flag.Parse()
	if flag.NArg() != 1 {
		log.Fatal("usage: resume [-server HOST:PORT] [-ca FILE] NAMESPACE")
	}
	if err := run(*server, *ca, flag.Arg(0)); err != nil {
		log.Fatal(err)
	}
}

func run(server, ca, namespace string) error {
	tls, err := credentials.NewClientTLSFromFile(ca, "")
	if err != nil {
		return err
	}
	conn, err := grpc.NewClient(server, grpc.WithTransportCredentials(tls))
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close() }()
	client := v1.NewTeardownServiceClient(conn)
	ctx, cancel := context.WithTimeout(context.Background(), 20*time.Minute)
	defer cancel()
	ctx = metadata.AppendToOutgoingContext(ctx, "authorization", "Bearer "+os.Getenv("TEARDOWN_TOKEN"))

	job, err := client.CreateJob(ctx, &v1.CreateJobRequest{
		// With the same key, this call could be repeated after a lost answer.
		RequestId: rand.Text(),
		Spec: &v1.Spec{Timeout: "15m", Targets: []*v1.Target{
			{Target: &v1.Target_Object{Object: &v1.ObjectTarget{Kind: "Namespace", Name: namespace}}},
		}},
	})
	if err != nil {
		return err
	}
	job, err = follow(ctx, client, job.GetId())
	if err != nil {
		return err
	}
	if job.GetState() != v1.Job_SUCCEEDED {
		return fmt.Errorf("job %s is %s: %s", job.GetId(), job.GetState(), job.GetMessage())
	}
	// A job also succeeds by keeping a Namespace that is marked to be kept.
	if job.GetCounts().GetKept() > 0 {
		return fmt.Errorf("job %s kept some of the preview %s: %s", job.GetId(), namespace, job.GetMessage())
	}
	return nil
}

// follow prints each event once, and returns the finished job.
func follow(ctx context.Context, client v1.TeardownServiceClient, id string) (*v1.Job, error) {
	var seen int64
	for {
		stream, err := client.WatchEvents(ctx, &v1.WatchEventsRequest{Id: id, AfterSequence: seen})
		for err == nil {
			var event *v1.Event
			event, err = stream.Recv()
			if err != nil {
				break
			}
			seen = event.GetSequence()
			fmt.Println(seen, describe(event))
			if event.GetJob().GetDone() {
				return event.GetJob(), nil
			}
		}
		if status.Code(err) != codes.Unavailable && !errors.Is(err, io.EOF) {
			return nil, err
		}
		log.Printf("resuming after event %d: %v", seen, err)
		time.Sleep(time.Second)
	}
}

func describe(event *v1.Event) string {
	if r := event.GetResource(); r != nil {
		return fmt.Sprintf("%s %s/%s %s", r.GetState(), r.GetKind(), r.GetName(), r.GetReason())
	}
	if job := event.GetJob(); job != nil {
		return fmt.Sprintf("%s %s", job.GetState(), job.GetMessage())
	}
	return event.GetMessage()
}
