defaults: [/source/TourismQuarterly@_here_, _numbers, _self_]
