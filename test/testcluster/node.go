package testcluster

import (
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	coordinationv1 "k8s.io/client-go/applyconfigurations/coordination/v1"
)

// heartbeat is well inside the 50 s after which a silent Node turns NotReady.
const heartbeat = 10 * time.Second

// DeadNode creates a NotReady Node that no kubelet serves, and returns its
// name. A Pod bound to it never finishes a graceful deletion.
func (c *Cluster) DeadNode(ctx context.Context) (string, error) {
	return c.createNode(ctx, corev1.NodeCondition{Status: corev1.ConditionUnknown, Reason: "NodeStatusUnknown"})
}

func (c *Cluster) createNode(ctx context.Context, ready corev1.NodeCondition) (string, error) {
	ready.Type = corev1.NodeReady
	ready.LastHeartbeatTime, ready.LastTransitionTime = metav1.Now(), metav1.Now()
	node, err := c.Typed.CoreV1().Nodes().Create(ctx, &corev1.Node{
		GenerateName: "node-", Labels: map[string]string{corev1.LabelOSStable: "linux"},
		Status: corev1.NodeStatus{Conditions: []corev1.NodeCondition{ready}},
	}, metav1.CreateOptions{})
	if err != nil {
		return "", fmt.Errorf("create a Node: %w", err)
	}
	return node.Name, nil
}

func (c *Cluster) keepNodeReady(l *loop, node string) {
	for sleep(l.ctx, heartbeat) == nil {
		lease := coordinationv1.Lease(node, corev1.NamespaceNodeLease).
			WithSpec(coordinationv1.LeaseSpec().WithHolderIdentity(node).WithRenewTime(metav1.NowMicro()))
		leases := c.Typed.CoordinationV1().Leases(corev1.NamespaceNodeLease)
		_, err := leases.Apply(l.ctx, lease, metav1.ApplyOptions{FieldManager: HarnessUser})
		if err != nil && l.ctx.Err() == nil {
			l.recordError(fmt.Errorf("renew the lease of Node %s: %w", node, err))
		}
	}
}
