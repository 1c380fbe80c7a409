defaults: [/source/TourismMonthly@_here_, _numbers, _self_]
