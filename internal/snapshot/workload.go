package snapshot

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/utils/ptr"
)

// Workload is what matters about a Pod, or about something that makes Pods. It
// stands in for the body, which is many times as large.
type Workload struct {
	Account   Ref
	PodLabels map[string]string
	// Needs are the objects that the Pod's spec names, its account included.
	Needs []Ref
	// Words are its arguments, plain variables and host paths, split at
	// punctuation. A Pod that has an owner has none: they are its owner's.
	Words []string
	Node  string
	// Grace is in seconds.
	Grace int64
	// ClaimTemplates are a StatefulSet's.
	ClaimTemplates []string
	// Replicas is how many Pods there should be, and Ready how many are.
	Replicas, Ready int32
	// Busy says that its controller may be about to make Pods, whatever Replicas says.
	Busy bool
	// Succeeded and Failed are the outcome of a Pod or Job.
	Succeeded, Failed bool
	// Problem is why it is not running or has failed, in the cluster's words.
	Problem string
}

// Compact returns the Workload of a typed object, or the object itself if it is of another kind.
func Compact(typed runtime.Object) any {
	switch o := typed.(type) {
	case *corev1.Pod:
		return compactPod(o)
	case *appsv1.Deployment:
		w := template(o.Namespace, &o.Spec.Template, o.Spec.Replicas, o.Status.ReadyReplicas)
		w.Busy = !o.Spec.Paused && (o.Status.ObservedGeneration < o.Generation || o.Status.UpdatedReplicas < w.Replicas)
		for _, c := range o.Status.Conditions {
			if c.Type == appsv1.DeploymentReplicaFailure && c.Status == corev1.ConditionTrue {
				w.Problem = c.Message
			}
		}
		return w
	case *appsv1.ReplicaSet:
		return template(o.Namespace, &o.Spec.Template, o.Spec.Replicas, o.Status.ReadyReplicas)
	case *appsv1.DaemonSet:
		w := template(o.Namespace, &o.Spec.Template, nil, o.Status.NumberReady)
		w.Busy = o.Status.ObservedGeneration < o.Generation ||
			o.Status.UpdatedNumberScheduled < o.Status.DesiredNumberScheduled
		return w
	case *appsv1.StatefulSet:
		w := template(o.Namespace, &o.Spec.Template, o.Spec.Replicas, o.Status.ReadyReplicas)
		w.addNeed(Service, o.Namespace, o.Spec.ServiceName)
		for _, claim := range o.Spec.VolumeClaimTemplates {
			w.ClaimTemplates = append(w.ClaimTemplates, claim.Name)
		}
		return w
	case *corev1.ReplicationController:
		podTemplate := cmp.Or(o.Spec.Template, &corev1.PodTemplateSpec{})
		return template(o.Namespace, podTemplate, o.Spec.Replicas, o.Status.ReadyReplicas)
	case *batchv1.CronJob:
		w := template(o.Namespace, &o.Spec.JobTemplate.Spec.Template, nil, 0)
		// Its controller may be late, so the schedule does not say when it will fire.
		w.Busy = !ptr.Deref(o.Spec.Suspend, false)
		return w
	case *batchv1.Job:
		w := template(o.Namespace, &o.Spec.Template, nil, o.Status.Active)
		for _, c := range o.Status.Conditions {
			if c.Status == corev1.ConditionTrue && c.Type == batchv1.JobComplete {
				w.Succeeded = true
			} else if c.Status == corev1.ConditionTrue && c.Type == batchv1.JobFailed {
				w.Failed = true
				w.Problem = c.Reason + ": " + c.Message
			}
		}
		wanted := ptr.Deref(o.Spec.Parallelism, 1)
		if o.Spec.Completions != nil {
			wanted = min(wanted, *o.Spec.Completions-o.Status.Succeeded)
		}
		w.Busy = o.Status.Active < wanted && !w.Succeeded && !w.Failed && !ptr.Deref(o.Spec.Suspend, false)
		return w
	}
	return typed
}

func template(namespace string, t *corev1.PodTemplateSpec, replicas *int32, ready int32) *Workload {
	w := fromSpec(namespace, t.Labels, &t.Spec)
	w.Words = words(&t.Spec)
	w.Ready = ready
	if replicas != nil {
		w.Replicas = *replicas
	}
	return w
}

func compactPod(pod *corev1.Pod) *Workload {
	w := fromSpec(pod.Namespace, pod.Labels, &pod.Spec)
	w.Node = pod.Spec.NodeName
	if len(pod.OwnerReferences) == 0 {
		w.Words = words(&pod.Spec)
	}
	for _, volume := range pod.Spec.Volumes {
		if volume.Ephemeral != nil {
			w.addNeed(Claim, pod.Namespace, pod.Name+"-"+volume.Name)
		}
	}
	for _, claim := range pod.Status.ResourceClaimStatuses {
		if claim.ResourceClaimName != nil {
			w.addNeed(ResourceClaim, pod.Namespace, *claim.ResourceClaimName)
		}
	}
	w.Succeeded = pod.Status.Phase == corev1.PodSucceeded
	w.Failed = pod.Status.Phase == corev1.PodFailed
	if pod.Status.Phase != corev1.PodRunning && !w.Succeeded {
		w.Problem = strings.TrimSpace(string(pod.Status.Phase) + " " + pod.Status.Message)
	}
	for _, c := range pod.Status.Conditions {
		if c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue {
			w.Ready = 1
		} else if c.Type == corev1.PodScheduled && c.Status == corev1.ConditionFalse {
			w.Problem = c.Reason + ": " + c.Message
		}
	}
	for _, c := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		if waiting := c.State.Waiting; waiting != nil && waiting.Reason != "PodInitializing" {
			w.Problem = strings.TrimSpace(fmt.Sprintf("container %s: %s %s", c.Name, waiting.Reason, waiting.Message))
		} else if ended := c.State.Terminated; ended != nil && ended.ExitCode != 0 {
			w.Problem = fmt.Sprintf("container %s: %s, exit status %d", c.Name, ended.Reason, ended.ExitCode)
		}
	}
	return w
}

func fromSpec(namespace string, labels map[string]string, spec *corev1.PodSpec) *Workload {
	w := &Workload{
		Account:   Ref{ServiceAccount, namespace, cmp.Or(spec.ServiceAccountName, "default")},
		PodLabels: labels,
		Grace:     corev1.DefaultTerminationGracePeriodSeconds,
		Replicas:  1,
	}
	if spec.TerminationGracePeriodSeconds != nil {
		w.Grace = *spec.TerminationGracePeriodSeconds
	}
	w.Needs = append(w.Needs, w.Account)
	w.addNeed(Service, namespace, spec.Subdomain)
	w.addNeed(PriorityClass, "", spec.PriorityClassName)
	if spec.RuntimeClassName != nil {
		w.addNeed(RuntimeClass, "", *spec.RuntimeClassName)
	}
	for _, secret := range spec.ImagePullSecrets {
		w.addNeed(Secret, namespace, secret.Name)
	}
	for _, claim := range spec.ResourceClaims {
		if claim.ResourceClaimName != nil {
			w.addNeed(ResourceClaim, namespace, *claim.ResourceClaimName)
		}
	}
	for i := range spec.Volumes {
		w.addVolumeNeeds(namespace, &spec.Volumes[i].VolumeSource)
	}
	for _, containers := range [][]corev1.Container{spec.InitContainers, spec.Containers} {
		for i := range containers {
			w.addEnvironmentNeeds(namespace, &containers[i])
		}
	}
	return w
}

func (w *Workload) addNeed(kind schema.GroupKind, namespace, name string) {
	if ref := (Ref{kind, namespace, name}); name != "" && !slices.Contains(w.Needs, ref) {
		w.Needs = append(w.Needs, ref)
	}
}

func (w *Workload) addVolumeNeeds(namespace string, v *corev1.VolumeSource) {
	switch {
	case v.ConfigMap != nil:
		w.addNeed(ConfigMap, namespace, v.ConfigMap.Name)
	case v.Secret != nil:
		w.addNeed(Secret, namespace, v.Secret.SecretName)
	case v.PersistentVolumeClaim != nil:
		w.addNeed(Claim, namespace, v.PersistentVolumeClaim.ClaimName)
	case v.CSI != nil:
		w.addNeed(CSIDriver, "", v.CSI.Driver)
		if v.CSI.NodePublishSecretRef != nil {
			w.addNeed(Secret, namespace, v.CSI.NodePublishSecretRef.Name)
		}
	case v.Projected != nil:
		for _, source := range v.Projected.Sources {
			if source.ConfigMap != nil {
				w.addNeed(ConfigMap, namespace, source.ConfigMap.Name)
			} else if source.Secret != nil {
				w.addNeed(Secret, namespace, source.Secret.Name)
			}
		}
	}
}

func (w *Workload) addEnvironmentNeeds(namespace string, c *corev1.Container) {
	for _, from := range c.EnvFrom {
		if from.ConfigMapRef != nil {
			w.addNeed(ConfigMap, namespace, from.ConfigMapRef.Name)
		} else if from.SecretRef != nil {
			w.addNeed(Secret, namespace, from.SecretRef.Name)
		}
	}
	for _, env := range c.Env {
		if from := env.ValueFrom; from != nil && from.ConfigMapKeyRef != nil {
			w.addNeed(ConfigMap, namespace, from.ConfigMapKeyRef.Name)
		} else if from != nil && from.SecretKeyRef != nil {
			w.addNeed(Secret, namespace, from.SecretKeyRef.Name)
		}
	}
}

func words(spec *corev1.PodSpec) []string {
	var texts []string
	for i := range spec.Containers {
		c := &spec.Containers[i]
		texts = append(append(texts, c.Command...), c.Args...)
		for _, env := range c.Env {
			texts = append(texts, env.Value)
		}
	}
	for i := range spec.Volumes {
		if host := spec.Volumes[i].HostPath; host != nil {
			texts = append(texts, host.Path)
		}
	}
	return SplitWords(texts)
}

// SplitWords splits texts at the punctuation that can surround a name.
func SplitWords(texts []string) []string {
	isSeparator := func(r rune) bool { return strings.ContainsRune(" \t\n=/:,\"'", r) }
	return strings.FieldsFunc(strings.Join(texts, " "), isSeparator)
}

// Workload returns an object's Workload, or nil if it is no workload or cannot be read.
func (s *Snapshot) Workload(o *Object) *Workload {
	if !o.Is(Workloads...) {
		return nil
	}
	return BodyOf[Workload](s, o.Ref())
}

// TopWorkloads returns the workloads in a namespace that no other workload owns,
// and whether all of them could be read.
func (s *Snapshot) TopWorkloads(namespace string) (top []*Object, complete bool) {
	complete = true
	for _, kind := range Workloads {
		all, err := s.List(kind, namespace)
		complete = complete && err == nil
		for _, o := range all {
			if slices.ContainsFunc(o.Owners, func(owner Owner) bool { return slices.Contains(Workloads, owner.Kind) }) {
				continue
			}
			if s.Workload(o) == nil {
				complete = false
				continue
			}
			top = append(top, o)
		}
	}
	return top, complete
}

// ClaimedBy reports whether a claim was made from one of a StatefulSet's templates.
func ClaimedBy(claim, set string, templates []string) bool {
	return slices.ContainsFunc(templates, func(t string) bool {
		ordinal, ok := strings.CutPrefix(claim, t+"-"+set+"-")
		return ok && ordinal != "" && strings.Trim(ordinal, "0123456789") == ""
	})
}

// Selects reports whether a Service's selector matches labels. An empty one matches nothing.
func Selects(selector, labels map[string]string) bool {
	for key, want := range selector {
		if value, ok := labels[key]; !ok || value != want {
			return false
		}
	}
	return len(selector) > 0
}
