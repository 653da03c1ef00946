name: cross_validated
_target_: dkt_lightning.gp.objectives.cross_validated
