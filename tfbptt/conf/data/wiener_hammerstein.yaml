defaults: [/source/WienerHammerstein@_here_, _numbers, _self_]
