name: protonet
_target_: dkt_lightning.methods.protonet.ProtoNet
cross_validated: false  # true: train on every fold of an episode, as objective=cross_validated does
