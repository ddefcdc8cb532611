// Package testcluster runs a real Kubernetes control plane on loopback, with
// stand-ins for what a cluster has around it. Tests, the demo and the benchmark
// use it, so it takes contexts and returns errors instead of using package
// testing. It imports nothing of the product, so it can check the product's work.
//
// # A cluster
//
// [Start] runs etcd, kube-apiserver and kube-controller-manager, so RBAC,
// admission, garbage collection and Namespace deletion are the real thing.
// [Binaries] builds them on first use, which takes minutes: run
// "go run ./test/testcluster/cmd/controlplane build" ahead of go test.
//
//	cluster, err := testcluster.Start(ctx, testcluster.Options{Fast: true})
//	defer cluster.Stop()
//
//	namespace, err := cluster.NewNamespace(ctx, "shop")
//	_, err = cluster.StartKubelet(ctx, testcluster.KubeletOptions{Namespaces: []string{namespace}})
//	refs, err := cluster.Apply(ctx, namespace, testcluster.Services(5))
//	err = cluster.AwaitRunning(ctx, namespace, 15)
//
//	// Run the code under test with cluster.Config or cluster.Kubeconfig.
//
//	left, err := cluster.Inventory(ctx, namespace)
//
// A start takes seconds, so share one cluster in a package, and give each test
// its own namespace and API group. A test needs its own cluster to change
// flags, restart the API server, or break discovery or a conversion webhook.
//
// Functions that return a string give YAML that starts with a separator, so
// manifests can be joined with +.
//
// # Stand-ins
//
//   - [Kubelet] schedules Pods, marks them running and finishes their deletion.
//     Without one, Pods stay Pending and go at once.
//   - [Operator] clears a finalizer while it has its Pod, account and rights.
//   - [Reapplier] puts deleted objects back.
//   - [Provisioner] removes released volumes.
//   - [Flux] plays kustomize-controller, and [OLM] the Operator Lifecycle Manager.
//   - [Webhook] admits and converts, behind a Service or a URL.
//   - [Proxy] counts a client's requests and injects faults.
//
// The context given to a Start function bounds only the start. A stand-in runs
// until its Stop, or the cluster's. Those that are controllers retry failures
// silently, and share four methods: Stop, SetBusy, Resync and LastError. Ask
// LastError first when one seems to do nothing.
//
// Faults compose. This loses the answer to the first DELETE of a Pod, and
// throttles a third of all requests:
//
//	proxy.Use(
//		When(Request{Verb: "delete", Resource: "pods"}, First(1, LoseAnswer())),
//		Every(3, Status(429, 1)),
//	)
//
// # Real controllers
//
// [Cluster.StartControllers] runs Flux, Argo CD and a Helm operator themselves,
// for `make test-managers`. Whatever teardown believes of them is tested there.
//
// # The network
//
// The API server reaches webhooks and aggregated servers only through a tunnel
// in this process, which connects to this cluster's Webhooks and refuses all
// else. A real operator's manifest is therefore safe to apply: its webhooks
// fail at once, as if their backend were down.
//
// # Kubernetes' own delays
//
// Even with [Options].Fast, a Namespace takes 5 s to go, the garbage collector
// notices a new CRD only within 30 s, and creating an instance of a CRD that is
// less than 5 s old takes 2 s.
package testcluster
