//! Graphs and capture.

use super::refuse;

unsupported! {
    "hip_6.4" hipGraphAddBatchMemOpNode
    "hip_5.3" hipGraphAddExternalSemaphoresSignalNode
    "hip_5.3" hipGraphAddExternalSemaphoresWaitNode
    "hip_6.4" hipGraphBatchMemOpNodeGetParams
    "hip_6.4" hipGraphBatchMemOpNodeSetParams
    "hip_6.4" hipGraphExecBatchMemOpNodeSetParams
    "hip_5.3" hipGraphExecExternalSemaphoresSignalNodeSetParams
    "hip_5.3" hipGraphExecExternalSemaphoresWaitNodeSetParams
    "hip_5.3" hipGraphExternalSemaphoresSignalNodeGetParams
    "hip_5.3" hipGraphExternalSemaphoresSignalNodeSetParams
    "hip_5.3" hipGraphExternalSemaphoresWaitNodeGetParams
    "hip_5.3" hipGraphExternalSemaphoresWaitNodeSetParams
}
