"""Words too common to say what a text is about. Case-folded, with "ё" spelled "е"."""

_ENGLISH = """
a about after again all also am an and any are aren as at be because been before being both but by can could couldn
d did didn do does doesn doing don during each for from had has hasn have haven having he hello her here hers hi him
his how i if in into is isn it its just let ll m many me might much must my no nor not of ok okay on only onto or our
ours please re s shall she should shouldn so some such t than thank thanks that the their theirs them then there
these they this those to too us ve very was wasn we were weren what when where whether which while who whom whose why
will with would wouldn yes you your yours
"""
_RUSSIAN = """
а без бы был была были было быть в вам вас ваш ваша ваше ваши во вот все всех вы где да для до его ее ей ему если
есть еще же за зачем здесь и из или им их к как какая какие каким каких какого какое какой каком какую ко когда
который которая которое которые кто куда ли меня мне мое мои мой моя мы на над нам нас наш наша наше нашего нашей
нашем наши не него нее нет ни них но ну о об он она они оно от очень по под пожалуйста почему при привет про с
сколько со спасибо та так также там те тебе тебя то тоже только тот тут ты у уже чего чем что чтобы эта эти это
этого этой этом этот эту я
"""
_CHINESE = """
我 你 他 她 它 是 在 和 有 了 这 那 请 我们 你们 他们 什么 是什 怎么 么样 如何 哪里 哪个 哪些 多少 是多 为什 这个 那个
这些 那些 一个 一下 可以 是否 请问 你好 谢谢 以及 或者 但是 因为 所以 如果 已经
"""

STOP_WORDS = frozenset((_ENGLISH + _RUSSIAN + _CHINESE).split())
