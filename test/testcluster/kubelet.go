package testcluster

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/client-go/tools/cache"
)

// KubeletOptions configure a Kubelet. Callbacks run concurrently, and must not
// change the Pod that they are given.
type KubeletOptions struct {
	// Namespaces are those whose Pods it schedules. None means all.
	Namespaces []string
	// Phase says what becomes of a Pod, and is asked again at each change and
	// Resync. Pending leaves it unscheduled. By default every Pod runs.
	Phase func(*corev1.Pod) corev1.PodPhase
	// ShutdownDelay is how long a Pod takes to stop.
	ShutdownDelay time.Duration
	// OnShutdown is called once for each gracefully deleted Pod, after
	// ShutdownDelay and while the Pod still exists.
	OnShutdown func(context.Context, *corev1.Pod)
}

// JobPods returns a Phase callback that gives the Pods of Jobs this phase, and
// runs all others.
func JobPods(phase corev1.PodPhase) func(*corev1.Pod) corev1.PodPhase {
	return func(pod *corev1.Pod) corev1.PodPhase {
		if owner := metav1.GetControllerOf(pod); owner != nil && owner.Kind == "Job" {
			return phase
		}
		return corev1.PodRunning
	}
}

// Kubelet stands in for a Node's kubelet and for the scheduler. It runs no
// containers and gives Pods no IP, so their Services have no ready endpoints.
type Kubelet struct {
	*loop
	// Node is the name of its Node, which stays Ready until Stop.
	Node string

	cluster  *Cluster
	options  KubeletOptions
	pods     map[string]cache.Store
	shutDown sync.Map // by UID
}

// StartKubelet creates a Node and serves it.
func (c *Cluster) StartKubelet(ctx context.Context, options KubeletOptions) (*Kubelet, error) {
	node, err := c.createNode(ctx, corev1.NodeCondition{Status: corev1.ConditionTrue, Reason: "KubeletReady"})
	if err != nil {
		return nil, err
	}
	if len(options.Namespaces) == 0 {
		options.Namespaces = []string{metav1.NamespaceAll}
	}
	if options.Phase == nil {
		options.Phase = JobPods(corev1.PodRunning)
	}
	k := &Kubelet{loop: c.newLoop(), Node: node, cluster: c, options: options, pods: map[string]cache.Store{}}
	for _, namespace := range options.Namespaces {
		pods := cache.NewListWatchFromClient(c.Typed.CoreV1().RESTClient(), "pods", namespace, fields.Everything())
		k.pods[namespace], err = k.watchEach(ctx, source{pods, &corev1.Pod{}})
		if err != nil {
			return nil, err
		}
	}
	k.running.Go(func() { c.keepNodeReady(k.loop, node) })
	k.run(unlimited, func(ctx context.Context, key string) error {
		for _, store := range k.pods {
			if pod, ok := cached[*corev1.Pod](store, key); ok {
				return ignoreNotFound(k.handle(ctx, pod))
			}
		}
		return nil
	})
	return k, nil
}

// AwaitRunning waits until a namespace has at least n running Pods.
func (c *Cluster) AwaitRunning(ctx context.Context, namespace string, n int) error {
	return awaitSuccess(ctx, fmt.Sprintf("%d running Pods in %s", n, namespace), func(ctx context.Context) error {
		running := metav1.ListOptions{FieldSelector: "status.phase=Running"}
		pods, err := c.Metadata.Resource(podResource).Namespace(namespace).List(ctx, running)
		if err == nil && len(pods.Items) < n {
			return fmt.Errorf("%d are running", len(pods.Items))
		}
		return err
	})
}

var podResource = corev1.SchemeGroupVersion.WithResource("pods")

func (k *Kubelet) handle(ctx context.Context, pod *corev1.Pod) error {
	if pod.DeletionTimestamp != nil {
		return k.shutdown(ctx, pod)
	}
	if !k.mayRun(pod) || pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed {
		return nil
	}
	phase := k.options.Phase(pod)
	if phase == pod.Status.Phase || phase == corev1.PodPending {
		return nil
	}
	pods := k.cluster.Typed.CoreV1().Pods(pod.Namespace)
	if pod.Spec.NodeName == "" {
		return pods.Bind(ctx, &corev1.Binding{
			Name: pod.Name, UID: pod.UID,
			Target: corev1.ObjectReference{Kind: "Node", Name: k.Node},
		}, metav1.CreateOptions{})
	}
	_, err := pods.UpdateStatus(ctx, inPhase(pod, phase), metav1.UpdateOptions{})
	return err
}

// mayRun knows one scheduling rule, by which a DaemonSet pins a Pod to a Node.
func (k *Kubelet) mayRun(pod *corev1.Pod) bool {
	if pod.Spec.NodeName != "" {
		return pod.Spec.NodeName == k.Node
	}
	affinity := pod.Spec.Affinity
	if affinity == nil || affinity.NodeAffinity == nil ||
		affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution == nil {
		return true
	}
	for _, term := range affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution.NodeSelectorTerms {
		for _, match := range term.MatchFields {
			if match.Operator == corev1.NodeSelectorOpIn && !slices.Contains(match.Values, k.Node) {
				return false
			}
		}
	}
	return true
}

func (k *Kubelet) shutdown(ctx context.Context, pod *corev1.Pod) error {
	// With no grace left, only finalizers hold the Pod.
	grace := pod.DeletionGracePeriodSeconds
	if pod.Spec.NodeName != k.Node || grace == nil || *grace == 0 {
		return nil
	}
	if _, again := k.shutDown.LoadOrStore(pod.UID, true); !again {
		if err := sleep(ctx, k.options.ShutdownDelay); err != nil {
			return err
		}
		if k.options.OnShutdown != nil {
			k.options.OnShutdown(ctx, pod)
		}
	}
	return k.cluster.Typed.CoreV1().Pods(pod.Namespace).Delete(ctx, pod.Name, metav1.DeleteOptions{
		GracePeriodSeconds: new(int64(0)),
		Preconditions:      &metav1.Preconditions{UID: &pod.UID},
	})
}

func inPhase(pod *corev1.Pod, phase corev1.PodPhase) *corev1.Pod {
	now := metav1.Now()
	running := phase == corev1.PodRunning
	ready := corev1.ConditionFalse
	var state corev1.ContainerState
	switch phase {
	case corev1.PodRunning:
		ready = corev1.ConditionTrue
		state.Running = &corev1.ContainerStateRunning{StartedAt: now}
	case corev1.PodSucceeded:
		state.Terminated = &corev1.ContainerStateTerminated{Reason: "Completed", FinishedAt: now}
	default:
		state.Terminated = &corev1.ContainerStateTerminated{Reason: "Error", ExitCode: 1, FinishedAt: now}
	}
	pod = pod.DeepCopy()
	pod.Status.Phase = phase
	pod.Status.StartTime = &now
	pod.Status.Conditions = []corev1.PodCondition{
		{Type: corev1.PodScheduled, Status: corev1.ConditionTrue, LastTransitionTime: now},
		{Type: corev1.ContainersReady, Status: ready, LastTransitionTime: now},
		{Type: corev1.PodReady, Status: ready, LastTransitionTime: now},
	}
	pod.Status.ContainerStatuses = nil
	for _, container := range pod.Spec.Containers {
		pod.Status.ContainerStatuses = append(pod.Status.ContainerStatuses, corev1.ContainerStatus{
			Name:    container.Name,
			Image:   container.Image,
			Ready:   running,
			Started: &running,
			State:   state,
		})
	}
	return pod
}
